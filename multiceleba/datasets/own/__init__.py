"""A user's own data, as it comes: a table in any form, or a folder of classes."""
