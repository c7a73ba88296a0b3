"""Giving up on a transfer that stalls or trickles. A socket's timeout notices only silence."""

import errno
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

PATIENCE_SECONDS = 30.0
_LEAST_BYTES = 256 << 10  # in that time


class SourceFailed(Exception):
    """Another source may do better."""


class Watch:
    """One transfer of `size` bytes, `start` of which are there already."""

    def __init__(self, size: int, start: int = 0) -> None:
        self.is_over = threading.Event()
        self._size = size
        self._milestone = start
        self._deadline = time.monotonic() + PATIENCE_SECONDS

    def report(self, received: int) -> None:
        """For the transfer to call as it goes. It raises to end one that was given up."""
        if self.is_over.is_set():
            raise SourceFailed("it was given up")
        if received > self._size:
            raise SourceFailed(f"it sent more than the file's {self._size:,} bytes")
        if received >= min(self._milestone + _LEAST_BYTES, self._size) > self._milestone:
            self._milestone, self._deadline = received, time.monotonic() + PATIENCE_SECONDS

    def run(self, transfer: Callable[[], object]) -> None:
        """A blocked call cannot be interrupted, so it gets a thread that can be left behind."""
        outcome: Future[object] = Future()

        def work() -> None:
            try:
                outcome.set_result(transfer())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            while not wait([outcome], timeout=0.1).done:
                if time.monotonic() > self._deadline:
                    raise SourceFailed(
                        f"it sent under {_LEAST_BYTES >> 10} kB in {PATIENCE_SECONDS:g} seconds"
                    )
            outcome.result()
        except SourceFailed:
            raise
        except Exception as error:  # Each library lets its own HTTP client's and parser's errors through.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise  # A full disk is no fault of the source's.
            raise SourceFailed(" ".join(str(error).split())) from error
        finally:
            self.is_over.set()
