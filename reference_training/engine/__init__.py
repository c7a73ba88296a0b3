"""The one loop, what it asks of a method, and what it gives one."""
