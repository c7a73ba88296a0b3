"""Whether a command is running. A caller's own process must not be changed for good."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ours = ContextVar("ours", default=False)


@contextmanager
def importing_torch() -> Iterator[None]:
    """For a command. Searching torch's many objects for garbage, now and at exit, would take a second."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


def is_under_torchrun() -> bool:
    """With other processes beside it."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
