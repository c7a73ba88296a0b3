"""Starting, watching and ending workers. This imports no torch, so their start overlaps the sweep's."""

import multiprocessing
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any
lazy from multiprocessing import forkserver, resource_tracker

import psutil

lazy from reference_training.sweeps.job import Job
lazy from reference_training.sweeps.worker import serve

_FORKS = sys.platform == "linux"
_context: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")


@contextmanager
def importing_ahead() -> Iterator[None]:
    """One process imports for all workers, which are forks of it. So a fresh one starts at once."""
    started: set[psutil.Process] = set()
    if _FORKS:
        resource_tracker.ensure_running()  # It is not ours to end.
        earlier = set(psutil.Process().children())
        forkserver.set_forkserver_preload([f"{__package__}.worker"])
        forkserver.ensure_running()
        started = set(psutil.Process().children()) - earlier
    try:
        yield
    finally:
        for server in started:
            with suppress(psutil.NoSuchProcess):
                server.kill()


class Worker:
    """The sweep's end of a worker process."""

    def __init__(self, threads: int) -> None:
        self.connection: Connection
        self.connection, theirs = _context.Pipe()
        self._process = _context.Process(target=_serve, args=(theirs, threads))
        # Otherwise the worker would run the caller's script again.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self._process.start()
        finally:
            sys.modules["__main__"] = main
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def give(self, job: Job, log: Path) -> None:
        with suppress(OSError):  # `answer` tells of its death.
            self.connection.send((job, log))

    def answer(self) -> str | None:
        """Why its job failed, or an empty text. None if the process has died."""
        with suppress(EOFError, OSError):
            return self.connection.recv() if self.connection.poll() else None
        return None

    def cpu_seconds(self) -> float:
        """With those of its children, such as a compiler."""
        with suppress(psutil.Error):
            own = psutil.Process(self._process.pid)
            return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))
        return 0.0

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(connection: Connection, threads: int) -> None:
    """Naming `serve` imports torch, which the sweep's own process can put off."""
    serve(connection, threads)
