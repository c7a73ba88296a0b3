"""A run from start to finish, and its folder."""
