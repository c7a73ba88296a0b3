"""Rules that weight the groups' losses. Each works in the trainer and in any other loop."""
