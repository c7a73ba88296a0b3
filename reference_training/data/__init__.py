"""A split as a method sees it, and the inputs behind it."""
