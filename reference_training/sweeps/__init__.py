"""Methods x settings x seeds: what to run, where to run it, and choosing on validation."""
