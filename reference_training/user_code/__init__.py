"""Telling when a user's code in memory has changed."""
