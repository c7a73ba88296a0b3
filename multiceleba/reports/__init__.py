"""A build and its analysis for people to read: terminal tables and plots."""
