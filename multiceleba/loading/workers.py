"""Forked processes that fill shared memory. Threads would share the interpreter lock and random state."""

import math
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from multiceleba._util.errors import UserError
from multiceleba.loading.recycler import Recycler

Fill = Callable[[np.ndarray, np.ndarray, np.ndarray], None]
"""From rows and their seeds, it writes an image for each into the third array."""

_MOST_WORKERS = 32
_IMAGES_PER_TASK = 32
_LEAST_ROOM = 512  # images, so that a loader's growing requests need no new workers
_inherited: tuple[Fill, np.ndarray]


class Workers:
    """As many as torch has threads. With one thread, or where forking is unsafe, there are none."""

    def __init__(self, fill: Fill, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._fill, self._shape, self._dtype = fill, shape, np.dtype(dtype)
        self._memory = Recycler(dtype)
        self._lock = threading.Lock()
        self._pool: _Pool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._fill, self._shape, self._dtype)

    def start(self, rows: np.ndarray, seeds: np.ndarray) -> Callable[[], np.ndarray]:
        """Begin the work, and return what waits for its result."""
        empty = partial(self._memory.borrow, len(rows), *self._shape)  # Asked for late, less is needed.
        count = min(torch.get_num_threads(), _MOST_WORKERS)
        if count == 1 or sys.platform != "linux" or multiprocessing.current_process().daemon:
            return lambda: self._fill_here(rows, seeds, empty())
        with self._lock:
            if not (self._pool and self._pool.can_take(len(rows))):
                shape = max(len(rows), _LEAST_ROOM), *self._shape
                self._pool = _Pool(self._fill, count, shape, self._dtype)
            return self._pool.start(rows, seeds, empty).result

    def _fill_here(self, rows: np.ndarray, seeds: np.ndarray, images: np.ndarray) -> np.ndarray:
        for part in _parts(len(rows), _IMAGES_PER_TASK):
            self._fill(rows[part], seeds[part], images[part])
        return images


class _Job:
    def __init__(
        self, tasks: list[Future[None]], shared: np.ndarray, empty: Callable[[], np.ndarray]
    ) -> None:
        self._tasks, self._images = tasks, shared
        self._empty: Callable[[], np.ndarray] | None = empty
        self._lock = threading.Lock()

    def vacate(self) -> None:
        """Wait, and move the images out of the shared memory."""
        with self._lock:
            if self._empty is not None:
                wait(self._tasks)
                np.copyto(own := self._empty(), self._images)
                self._images, self._empty = own, None

    def result(self) -> np.ndarray:
        self.vacate()
        with _explaining_deaths():
            for task in self._tasks:
                task.result()
        return self._images


class _Pool:
    """It has room for two jobs: one is being made while the other is used."""

    def __init__(self, fill: Fill, count: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        # A nameless map, since a container may have little room in /dev/shm.
        memory = mmap.mmap(-1, 2 * math.prod(shape) * dtype.itemsize)
        self._shared = np.frombuffer(memory, dtype).reshape(2, *shape)
        self._executor = ProcessPoolExecutor(
            count, multiprocessing.get_context("fork"), _begin, (fill, self._shared)
        )
        # Left until Python is taken apart, it would print an error.
        weakref.finalize(self, self._executor.shutdown, wait=False)
        self._count, self._owner = count, os.getpid()
        self._jobs: deque[tuple[int, _Job | None]] = deque([(0, None), (1, None)], maxlen=2)

    def can_take(self, images: int) -> bool:
        """Not in a forked copy, which would share the memory with its parent."""
        return self._owner == os.getpid() and images <= self._shared.shape[1]

    def start(self, rows: np.ndarray, seeds: np.ndarray, empty: Callable[[], np.ndarray]) -> _Job:
        half, earlier = self._jobs[0]
        if earlier:
            earlier.vacate()
        parts = _parts(len(rows), min(_IMAGES_PER_TASK, math.ceil(len(rows) / self._count)))
        with _explaining_deaths():
            tasks = [self._executor.submit(_work, half, part, rows[part], seeds[part]) for part in parts]
        self._jobs.append((half, job := _Job(tasks, self._shared[half, : len(rows)], empty)))
        return job


@contextmanager
def _explaining_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool:
        raise UserError(
            "A process that augments images died, perhaps for lack of memory. "
            "Set OMP_NUM_THREADS=1 to augment in the main process."
        ) from None


def _parts(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _begin(fill: Fill, shared: np.ndarray) -> None:
    global _inherited
    _inherited = fill, shared
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    """Also if it is killed. The worker would hold its files and locks for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(half: int, part: slice, rows: np.ndarray, seeds: np.ndarray) -> None:
    fill, shared = _inherited
    fill(rows, seeds, shared[half, part])
