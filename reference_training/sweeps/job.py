"""One run of a sweep. `python -m reference_training.sweeps.job ARGUMENTS_AS_JSON` trains it."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiceleba import cli
from reference_training.run_folder import RunFolder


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

    def __call__(self) -> None:
        from reference_training.training import train

        with cli.reporting():
            train(**self.arguments)

    def checkpoint(self) -> Any:
        """submitit calls this to requeue the job. The same call resumes from the run's own checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


if __name__ == "__main__":
    Job(json.loads(sys.argv[1]))()
