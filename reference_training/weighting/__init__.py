"""Losses that use the groups. Each works in the trainer and in any other loop."""
