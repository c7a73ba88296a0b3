"""Losses and networks that several methods share, or that are too large for a method's file."""
