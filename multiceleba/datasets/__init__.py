"""From raw files to a benchmark: one pipeline, and a reader for each data set."""
