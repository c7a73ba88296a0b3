"""Running a sweep's jobs on Slurm, through submitit."""

import logging
import shutil
import signal
import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from multiceleba._util.errors import UserError, counted
from reference_training.sweeps.job import Job, Then

log = logging.getLogger("multiceleba.sweep")
_MAX_REQUEUES = 100
_SECONDS_A_LOOK = 5


@dataclass(frozen=True)
class Slurm:
    """Jobs go in as arrays. One that is preempted or out of time is requeued, and resumes."""

    logs: Path
    partition: str | None
    minutes: int
    gpus: int
    cpus: int
    memory_gb: int

    def __call__(self, jobs: list[Job], then: Then) -> None:
        queued: dict[str, Job] = {}
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            while jobs or queued:
                queued |= self._submit(jobs) if jobs else {}
                time.sleep(_SECONDS_A_LOOK)
                jobs = [job for name in _left_the_queue(queued) for job in then(queued.pop(name), False)]
        finally:
            signal.signal(signal.SIGTERM, handler)
            if queued:
                subprocess.run(["scancel", *_arrays(queued)])
                log.info("Cancelled %s. The same command resumes them.", counted(len(queued), "job"))

    def _submit(self, jobs: list[Job]) -> dict[str, Job]:
        try:
            import submitit
        except ImportError:
            raise UserError('Slurm needs submitit. Run `pip install ".[slurm]"` in the clone.') from None
        if not shutil.which("sbatch"):
            raise UserError(
                "There is no sbatch here. Run this on the cluster's login node, or without --slurm."
            )
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(
            job_name="multiceleba",
            partition=self.partition,
            time=self.minutes,
            gres=f"gpu:{self.gpus}" if self.gpus else None,
            cpus_per_task=self.cpus,
            mem=f"{self.memory_gb}G",
            signal_delay_s=10,
        )
        try:
            submitted = executor.submit_array(jobs)
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {error}") from None
        log.info("Submitted %s; their logs are in %s", counted(len(jobs), "job"), self.logs)
        return {entry.job_id: job for entry, job in zip(submitted, jobs, strict=True)}


def _left_the_queue(names: Collection[str]) -> list[str]:
    """By the queue, and not submitit's `done`, which needs an accounting database to see a killed job."""
    command = ["squeue", "--noheader", "--array", "--format=%i", "--jobs", ",".join(_arrays(names))]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return []  # A controller that does not answer is no sign that the jobs have ended.
    there = set(answer.stdout.split())
    return [name for name in names if name not in there]


def _arrays(names: Collection[str]) -> list[str]:
    return sorted({name.partition("_")[0] for name in names})
