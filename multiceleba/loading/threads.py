"""Sharing out work on images among threads. Decoding, resizing and NumPy release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

_MOST_THREADS = 8


def thread_count() -> int:
    return min(torch.get_num_threads(), _MOST_THREADS)


def in_threads(work: Callable[[int], object], items: range) -> None:
    """This thread and its helpers each take the next item until none is left, or one of them fails."""
    waiting = deque(items)

    def take_turns() -> None:
        try:
            while True:
                try:  # Asking first would race with the others.
                    item = waiting.popleft()
                except IndexError:
                    return
                work(item)
        finally:
            waiting.clear()

    helpers = [_pool(os.getpid()).submit(take_turns) for _ in range(min(thread_count(), len(items)) - 1)]
    try:
        take_turns()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(_MOST_THREADS - 1)
