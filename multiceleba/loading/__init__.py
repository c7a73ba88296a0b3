"""The Dataset, samplers and the fast loader."""
