"""Which attributes are shortcuts: the label screen and the cue scores."""
