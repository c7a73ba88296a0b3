"""Whether a command is running. A caller's own process must not be changed for good."""

import os
from contextvars import ContextVar

ours = ContextVar("ours", default=False)


def is_under_torchrun() -> bool:
    """With other processes beside it."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
