"""Errors, files, names, text tables and the command line: plumbing that knows no benchmark."""
