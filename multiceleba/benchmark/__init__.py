"""The table, its groups and cells, subsampling, and the stored form."""
