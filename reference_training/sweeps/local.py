"""Running a sweep's jobs on this machine, in one long-lived worker for each device."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from pathlib import Path

import psutil
import torch

from reference_training.sweeps.job import Job, Then
from reference_training.sweeps.processes import Worker

log = logging.getLogger("multiceleba.sweep")

SECONDS_A_LOOK = 5.0
LOOKS_UNTIL_HUNG = 120
_LEAST_ACTIVITY = 0.02
"""In cores. Waiting for a lock takes less."""
_BYTES_A_WORKER, _BYTES_A_PIXEL = 1.5e9, 2000
"""Generous for a ResNet-18."""
_GAIN_BY_THREADS = 0.8
"""n threads train about n ** this times as fast as one."""


def run_locally(devices: Sequence[str], jobs: list[Job], then: Then) -> None:
    """Without `devices`: on every GPU, or else on as many shares of the CPU as pay."""
    cores = torch.get_num_threads()
    devices = devices or [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if not devices:
        need = _BYTES_A_WORKER + _BYTES_A_PIXEL * max(job.batch_pixels for job in jobs)
        devices = ["cpu"] * cpu_workers(len(jobs), cores, int(_free_memory() / need))
    slots, waiting = [_Slot(device, max(1, cores // len(devices))) for device in devices], deque(jobs)
    try:
        while True:
            for slot in slots:
                if waiting and not slot.job:
                    slot.begin(waiting.popleft())
            if not (busy := [slot for slot in slots if slot.job]):
                return
            for slot in _ended(busy):
                waiting += then(*slot.end())
    finally:
        for slot in slots:
            slot.retire()


def cpu_workers(jobs: int, cores: int, most: int) -> int:
    """As many as end the jobs soonest. Separate runs use cores best, unless a last round leaves some idle."""

    def duration(workers: int) -> float:
        return math.ceil(jobs / workers) / (cores // workers) ** _GAIN_BY_THREADS

    return min(range(1, max(1, min(jobs, cores, most)) + 1), key=duration)


@dataclass
class _Slot:
    device: str
    threads: int
    job: Job | None = None
    _worker: Worker | None = None

    @property
    def worker(self) -> Worker:
        self._worker = self._worker or Worker(self.threads)
        return self._worker

    def begin(self, job: Job) -> None:
        if not self.worker.is_alive:
            self.retire()
        self.job = job
        job.folder.path.mkdir(parents=True, exist_ok=True)
        action = "Testing" if job.folder.scores.exists() else "Training"
        log.info("%s on %s; its progress is in %s", action, self.device, _log_of(job))
        self.worker.give(replace(job, terms=replace(job.terms, device=self.device)), _log_of(job))

    def end(self) -> tuple[Job, bool]:
        job, failure, self.job = self.job, self.worker.answer(), None
        assert job is not None
        if failure != "":
            log.warning("%s %s", job.folder.path, f"failed: {failure}" if failure else "was killed.")
        # A user's code may have changed anything in the process, and a failure may have spoilt a GPU for it.
        if job.runs_users_code or failure is None or (failure and not job.has_diverged):
            self.retire()
        return job, failure is None

    def retire(self) -> None:
        if self._worker:
            self._worker.kill()
        self._worker = None


def _ended(busy: list[_Slot]) -> list[_Slot]:
    """Wait for some. While any works, the others may be waiting for what it makes, and so are not hung."""
    quiet_looks, used = 0, None
    while quiet_looks < LOOKS_UNTIL_HUNG:
        ready = wait([slot.worker.connection for slot in busy], SECONDS_A_LOOK)
        if ended := [slot for slot in busy if slot.worker.connection in ready or not slot.worker.is_alive]:
            return ended
        earlier, used = used, sum(slot.worker.cpu_seconds() for slot in busy)
        is_quiet = earlier is not None and abs(used - earlier) < _LEAST_ACTIVITY * SECONDS_A_LOOK
        quiet_looks = quiet_looks + 1 if is_quiet else 0
    log.warning("No run has computed anything for %g minutes.", LOOKS_UNTIL_HUNG * SECONDS_A_LOOK / 60)
    for slot in busy:
        slot.worker.kill()
    return busy


def _log_of(job: Job) -> Path:
    return job.folder.path / "job.log"


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # A container may have a limit of its own.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
