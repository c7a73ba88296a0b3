"""One module per data set: from raw files to a benchmark."""
