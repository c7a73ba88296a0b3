"""A thread of gloo's that is still there when Python exits aborts the process, but only now and then."""

import time
from contextlib import suppress
from pathlib import Path


def assert_gloo_has_ended():
    """Linux, which alone shows the names, may list a thread for a moment after its end."""
    for _ in range(100):
        if not (left := [name for name in _thread_names() if "gloo" in name]):
            return
        time.sleep(0.05)
    raise AssertionError(f"These threads outlive the process group: {left}")


def _thread_names():
    for thread in Path("/proc/self").glob("task/*"):
        with suppress(OSError):
            yield (thread / "comm").read_text().strip()
