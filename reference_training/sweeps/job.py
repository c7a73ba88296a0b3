"""One run of a sweep."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy from submitit.helpers import DelayedSubmission

from multiceleba._util import cli
from reference_training.engine.loop import DivergedError
from reference_training.runs.folder import RunFolder
from reference_training.runs.train import Terms, carry_out

_DIVERGED = "diverged.log"


@dataclass
class Job:
    method: str
    preset: str
    settings: dict[str, Any]
    terms: Terms
    import_path: list[str]
    """The sweep's, so that both find the same modules."""
    runs_users_code: bool
    batch_pixels: int
    """What its memory grows with."""
    _was_done: bool = field(default=False, init=False)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(str(self.terms.out)))

    @property
    def is_done(self) -> bool:
        """Once it is, its files are not hashed again."""
        folder = self.folder
        self._was_done = self._was_done or (
            (folder.is_finished() if self.terms.scores_test else folder.is_trained())
            and folder.read_record().identity.parts == self.terms.identity
        )
        return self._was_done

    @property
    def has_diverged(self) -> bool:
        return (self.folder.path / _DIVERGED).exists()

    def train(self) -> None:
        try:
            carry_out(self.method, self.preset, self.settings, self.terms)
        except DivergedError as error:
            (self.folder.path / _DIVERGED).write_text(f"{error}\n", "utf-8")
            raise

    def __call__(self) -> None:
        sys.path[:] = self.import_path
        with cli.reporting():
            self.train()

    def checkpoint(self) -> Any:
        """submitit calls this to requeue the job. The same call resumes from the run's own checkpoint."""
        return DelayedSubmission(self)


Then = Callable[[Job, bool], list[Job]]
"""From a job that has ended, and whether it was killed, to the jobs that can start now."""
Runner = Callable[[list[Job], Then], None]
"""Runs jobs and those that follow them. It returns once all have ended, and raises for none of them."""
