"""One run of a sweep. `python -m reference_training.sweeps.job JOB_AS_JSON` trains it."""

import json
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiceleba._util import cli
from multiceleba._util.errors import UserError
from multiceleba.benchmark import store
from reference_training import methods
from reference_training.config.resolve import resolve
from reference_training.engine.loop import DivergedError
from reference_training.runs.folder import RunFolder
from reference_training.runs.identity import identify
from reference_training.runs.train import train

_DIVERGED = "diverged.log"


@dataclass(frozen=True)
class Job:
    arguments: dict[str, Any]
    """For `reference_training.train`."""
    identity: dict[str, str]
    """The code and data that the sweep began with, and that the folder is named by."""
    import_path: list[str]
    """The sweep's, so that both find the same modules."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.arguments["out"]))

    @property
    def is_finished(self) -> bool:
        return self.folder.is_finished() and self.folder.read_record().identity.parts == self.identity

    @property
    def has_diverged(self) -> bool:
        return (self.folder.path / _DIVERGED).exists()

    def train(self) -> None:
        self._check_identity()
        try:
            train(**self.arguments)
        except DivergedError as error:
            (self.folder.path / _DIVERGED).write_text(f"{error}\n", "utf-8")
            raise

    def _check_identity(self) -> None:
        settings = {name: value for name, value in self.arguments.items() if name not in ("out", "device")}
        kind, preset = methods.find(settings.pop("method")), settings.pop("preset")
        benchmark = store.load(settings["benchmark"], settings.pop("root"))
        config, method = resolve(kind, preset, settings, benchmark.record.data_set)
        if changed := sorted(identify(method, config, benchmark).parts.items() ^ self.identity.items()):
            raise UserError(f"This differs from when the sweep began: {changed[0][0]}. Run the sweep again.")

    def __call__(self) -> None:
        sys.path[:] = self.import_path
        with cli.reporting():
            self.train()

    def checkpoint(self) -> Any:
        """submitit calls this to requeue the job. The same call resumes from the run's own checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _end_with_the_sweep() -> None:
    """The sweep holds the other end of standard input, which closes however the sweep ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    Job(**json.loads(sys.argv[1]))()
