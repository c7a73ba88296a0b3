"""What a run leaves on disk."""

import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from multiceleba import __version__
from multiceleba.errors import UserError
from multiceleba.files import from_versioned_json, to_json, write_atomically
from multiceleba.reports.plots import curves_png

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunRecord:
    """`config.json`"""

    method: str
    preset: str
    settings: dict[str, Any]
    """The shared settings and the method's own, after the preset and all overrides."""
    fingerprint: str
    """The benchmark's."""
    input_hashes: dict[str, str]
    """SHA-256 of a user's method and of a weights file."""
    uses_bias_labels: bool
    trains_on_validation: bool
    hardware: str
    versions: dict[str, str]
    format_version: int = FORMAT_VERSION

    def differences(self, other: "RunRecord") -> list[str]:
        """What makes two runs different experiments. Another machine does not."""
        ours, theirs = (
            {"method": r.method, "fingerprint": r.fingerprint} | r.settings | r.input_hashes
            for r in (self, other)
        )
        return [
            f"{key} {ours.get(key)} against {theirs.get(key)}"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "timm", "numpy", "pillow")}
    return {"multiceleba": __version__, "python": platform.python_version(), **libraries}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"
        self.scores = path / "scores.json"
        """Written last, so it marks the run as finished."""
        self._record = path / "config.json"
        self._metrics = path / "metrics.csv"

    def predictions(self, split: str) -> Path:
        return self.path / f"predictions-{split}.csv"

    def read_record(self) -> RunRecord:
        if not self._record.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no config.json.")
        return from_versioned_json(self._record.read_bytes(), RunRecord, FORMAT_VERSION, self._record)

    @contextmanager
    def claim(self, record: RunRecord, defaults: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for this run. It must be new, empty, or this very run's.

        A run from before a setting existed counts as having its value in `defaults`.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        contents = {path.name for path in self.path.iterdir() if not path.name.startswith(".")}
        # A job's own log may be there already.
        if not self._record.exists() and any(
            not name.endswith((".log", ".out", ".err")) for name in contents
        ):
            raise UserError(f"{self.path} holds other files, and no run. Choose another --out.")
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(f"Another process is training in {self.path}.") from None
        with lock:
            if self._record.exists():
                self._check_same_run(record, defaults)
            else:
                write_atomically(self._record, to_json(record))
            try:
                yield
            finally:  # A run that left nothing must not stand in the way of the corrected command.
                if not any(path.exists() for path in (self._metrics, self.checkpoints, self.scores)):
                    shutil.rmtree(self.tensorboard, ignore_errors=True)
                    self._record.unlink()

    def _check_same_run(self, record: RunRecord, defaults: dict[str, Any]) -> None:
        stored = self.read_record()
        if differences := replace(stored, settings=defaults | stored.settings).differences(record):
            raise UserError(
                f"{self.path} holds a run with another configuration (there against here: "
                f"{'; '.join(differences[:4])}). Choose another --out, or delete that folder."
            )

    def write_history(self, history: list[dict[str, float]]) -> None:
        write_atomically(self._metrics, _frame(history).to_csv(index=False).encode())

    def write_plots(self, history: list[dict[str, float]], groups: list[str], title: str) -> None:
        frame = _frame(history).dropna(subset="accuracy")
        steps = frame["step"].tolist()
        overall = "unbiased" if "unbiased" in frame else "accuracy"
        accuracy = {name: frame[name].tolist() for name in [*groups, overall] if name in frame}
        write_atomically(
            self.path / "accuracy.png",
            curves_png(steps, accuracy, title, "validation accuracy (%)", overall),
        )
        weights = {
            name.removeprefix("weight "): frame[name].tolist()
            for name in frame.columns
            if name.startswith("weight ")
        }
        if weights:
            write_atomically(self.path / "weights.png", curves_png(steps, weights, title, "group weight"))


def _frame(history: list[dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame(history).astype({"step": int})
