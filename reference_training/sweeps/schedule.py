"""Which jobs can start. A search waits only for its own trials, so no worker idles for another's."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reference_training.sweeps.job import Job, Runner
from reference_training.sweeps.search import Search


class Schedule:
    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._running: set[Path] = set()
        """By folder, since searches may have runs in common."""
        self._ends: Counter[tuple[Path, bool]] = Counter()
        self._given_up: set[tuple[Path, bool]] = set()

    def run(self, runner: Runner) -> None:
        if jobs := self._due():
            runner(jobs, self._after)

    def _after(self, job: Job, was_killed: bool) -> list[Job]:
        """A job that was cut short gets a second chance, from its checkpoint."""
        self._running.remove(job.folder.path)
        self._ends[_key(job)] += 1
        was_cut_short = (was_killed or job.folder.checkpoints.exists()) and not job.has_diverged
        if not job.is_done and (self._ends[_key(job)] > 1 or not was_cut_short):
            self._given_up.add(_key(job))
        return self._due()

    def _due(self) -> list[Job]:
        due = []
        for job in (job for search in self._searches for job in search.wanted()):
            if job.folder.path in self._running or _key(job) in self._given_up or job.is_done:
                continue
            if job.terms.scores_test or not job.has_diverged:  # A trial that diverged has lost.
                self._running.add(job.folder.path)
                due.append(job)
        return due


def _key(job: Job) -> tuple[Path, bool]:
    return job.folder.path, job.terms.scores_test
