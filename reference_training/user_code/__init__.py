"""Loading a user's Python files, and telling when their code has changed."""
