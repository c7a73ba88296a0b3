"""Where jobs run. A runner returns once all have ended, and raises for none of them."""

import json
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from queue import SimpleQueue

import torch

from multiceleba._util.errors import UserError
from reference_training.sweeps.job import Job

log = logging.getLogger("multiceleba.sweep")
_MAX_REQUEUES = 100


@dataclass(frozen=True)
class Local:
    """One process at a time on each device, so that a crash or a kill takes only that run."""

    devices: Sequence[str] = ()
    """By default every GPU, or else the CPU."""

    def __call__(self, jobs: Sequence[Job]) -> None:
        devices = self.devices or [f"cuda:{index}" for index in range(torch.cuda.device_count())] or ["cpu"]
        idle: SimpleQueue[str] = SimpleQueue()
        for device in devices:
            idle.put(device)
        threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(devices)))}

        def run(job: Job) -> None:
            device = idle.get()
            try:
                _train_in_a_process(job, device, os.environ | threads)
            finally:
                idle.put(device)

        with ThreadPoolExecutor(len(devices)) as pool:
            list(pool.map(run, jobs))


def _train_in_a_process(job: Job, device: str, environment: dict[str, str]) -> None:
    placed = replace(job, arguments=job.arguments | {"device": device})
    command = [sys.executable, "-m", Job.__module__, json.dumps(asdict(placed))]
    path = job.folder.path / "job.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    log.info("Training on %s; its progress is in %s", device, path)
    with (
        path.open("ab") as output,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment
        ) as process,
    ):
        failed = process.wait()  # It ends at once if the pipe closes, so it cannot outlive a killed sweep.
    if failed:
        last_line = path.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
        log.warning("%s %s", path.parent, "was killed." if failed < 0 else f"failed: {last_line}")


@dataclass(frozen=True)
class Slurm:
    """A job array through submitit. A job that is preempted or out of time is requeued, and resumes."""

    logs: Path
    partition: str | None
    minutes: int
    gpus: int
    cpus: int
    memory_gb: int

    def __call__(self, jobs: Sequence[Job]) -> None:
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
            submitted = executor.submit_array(list(jobs))
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {error}") from None
        log.info("Submitted %d jobs; their logs are in %s", len(submitted), self.logs)
        # The queue, and not submitit's `done`, which needs an accounting database to see a killed job.
        array = submitted[0].job_id.partition("_")[0]
        while _is_queued(array):
            time.sleep(5)


def _is_queued(array: str) -> bool:
    answer = subprocess.run(["squeue", "--noheader", "--jobs", array], capture_output=True, text=True)
    # A controller that does not answer is no sign that the jobs have ended.
    return bool(answer.stdout.strip()) or (answer.returncode != 0 and "Invalid job id" not in answer.stderr)
