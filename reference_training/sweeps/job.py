"""One run of a sweep. `python -m reference_training.sweeps.job ARGUMENTS_AS_JSON` trains it."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiceleba import cli
from reference_training.run_folder import RunFolder

_DIVERGED = "diverged.log"


@dataclass(frozen=True)
class Job:
    arguments: dict[str, Any]
    """For `reference_training.train`."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.arguments["out"]))

    @property
    def is_finished(self) -> bool:
        return self.folder.scores.exists()

    @property
    def has_diverged(self) -> bool:
        return (self.folder.path / _DIVERGED).exists()

    def train(self) -> None:
        from reference_training.loop import DivergedError
        from reference_training.training import train

        try:
            train(**self.arguments)
        except DivergedError as error:
            (self.folder.path / _DIVERGED).write_text(f"{error}\n", "utf-8")
            raise

    def __call__(self) -> None:
        with cli.reporting():
            self.train()

    def checkpoint(self) -> Any:
        """submitit calls this to requeue the job. The same call resumes from the run's own checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


if __name__ == "__main__":
    Job(json.loads(sys.argv[1]))()
