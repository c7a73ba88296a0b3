"""Whether a command is running. A caller's own process must not be changed for good."""

from contextvars import ContextVar

ours = ContextVar("ours", default=False)
