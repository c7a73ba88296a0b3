"""What a run leaves on disk."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba._util.files import (
    from_json,
    from_versioned_json,
    read_limited,
    sha256_of,
    to_json,
    write_atomically,
)
from multiceleba._util.locks import lock
from multiceleba.predictions.run_folders import predictions_file
from multiceleba.reports.curves import curves_png
from reference_training.config.schema import MAX_RECORD_BYTES, MODEL_FILE, RECORD_FILE
from reference_training.runs.record import FORMAT_VERSION, RunRecord

log = logging.getLogger("multiceleba.train")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"
        self.snapshots = path / "snapshots"
        self._logs = [self.snapshots, self.tensorboard, path / "wandb"]
        self.model = path / MODEL_FILE
        self.head = path / "head.safetensors"
        """In place of the model, for a sweep's trial on features. The backbone is many times its size."""
        self.scores = path / "scores.json"
        self.inferred_groups = path / "inferred-groups.png"
        self._record = path / RECORD_FILE
        self._metrics = path / "metrics.csv"
        self._checksums = path / "SHA256SUMS"
        self._results = [
            self.model,
            self.head,
            *(path / name for name in ("accuracy.png", "weights.png")),
            self.inferred_groups,
            *map(self.predictions, ("val", "test")),
            self.scores,
        ]

    def predictions(self, split: str) -> Path:
        return predictions_file(self.path, split)

    def holds_weights(self, file: Path) -> bool:
        file = file.resolve()
        return file == self.model.resolve() or file.parent == self.snapshots.resolve()

    def read_record(self) -> RunRecord:
        if not self._record.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no config.json.")
        data = read_limited(self._record, MAX_RECORD_BYTES)
        return from_versioned_json(data, RunRecord, FORMAT_VERSION, self._record)

    def read_scores(self) -> dict[str, Any]:
        return from_json(self.scores.read_bytes(), dict, self.scores)

    def finish(self) -> None:
        write_atomically(self._checksums, self._listing("test" in self.read_scores()))

    def is_trained(self) -> bool:
        """Every file is there, as it was written. A sweep's trial has none for the test split."""
        return self._checksums.is_file() and self._stored_listing() == self._listing(self.has_test())

    def has_test(self) -> bool:
        return self._checksums.is_file() and self.predictions("test").name.encode() in self._stored_listing()

    def is_finished(self) -> bool:
        return self.has_test() and self.is_trained()

    def _listing(self, with_test: bool) -> bytes:
        results = (path for path in self._results if with_test or path != self.predictions("test"))
        return b"".join(map(_checksum_line, [self._record, self._metrics, *results]))

    def _stored_listing(self) -> bytes:
        with self._checksums.open("rb") as file:
            return file.read(1 << 16)

    @contextmanager
    def claim(self, record: RunRecord, defaults: dict[str, Any], is_named: bool) -> Iterator[bool]:
        """Hold the folder for this run, and say whether it is trained already. Another run is moved aside.

        A folder that the user named is refused if its run has other settings. A run from before a setting
        existed counts as having its value in `defaults`.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        contents = {path.name for path in self.path.iterdir() if not path.name.startswith(".")}
        # A job's own log may be there already.
        if not self._holds_a_run() and any(not name.endswith((".log", ".out", ".err")) for name in contents):
            raise UserError(f"{self.path} holds other files, and no run. Choose another --out.")
        with ExitStack() as stack:
            try:
                stack.enter_context(lock(self.path / ".lock", wait=False))
            except filelock.Timeout:
                raise UserError(f"Another process is training in {self.path}.") from None
            stored = self._stored(defaults)
            if stored and is_named and (differences := stored.other_settings(record)):
                raise UserError(
                    f"{self.path} holds a run with another configuration (there against here: "
                    f"{'; '.join(differences[:4])}). Choose another --out, or delete that folder."
                )
            obstacle = self._obstacle(stored, record) if self._holds_a_run() else None
            if not obstacle and self._checksums.exists():
                yield True
                return
            earlier = self._move_aside(obstacle) if obstacle else None
            if stored and self.checkpoints.exists():
                upgraded = stored.identity.parts != record.identity.parts
                begun_with = (*stored.begun_with, stored.versions) if upgraded else stored.begun_with
                record = replace(record, begun_with=begun_with)
            write_atomically(self._record, to_json(record))
            try:
                yield False
            finally:  # A run that left nothing must not stand in the way of the corrected command.
                if not any(path.exists() for path in (self._metrics, self.checkpoints, self.scores)):
                    for logs in self._logs:
                        shutil.rmtree(logs, ignore_errors=True)
                    self._record.unlink()
                    if earlier:
                        earlier._move_run(self.path)
                        earlier.path.rmdir()
                        log.info("The earlier run is back in %s.", self.path)

    def _holds_a_run(self) -> bool:
        return self._record.exists() or self._checksums.exists()

    def _stored(self, defaults: dict[str, Any]) -> RunRecord | None:
        """None if there is no record, or its checksum shows it to be damaged."""
        if not self._record.exists() or (
            self._checksums.exists() and _checksum_line(self._record) not in self._stored_listing()
        ):
            return None
        try:
            stored = self.read_record()
        except UserError as error:
            raise UserError(f"{str(error).rstrip('.')}. To train anew, choose another --out.") from None
        return replace(stored, settings=defaults | stored.settings)

    def _obstacle(self, stored: RunRecord | None, record: RunRecord) -> str | None:
        """Why the run that is here can be neither handed back nor resumed."""
        if stored is None:
            return "has missing or damaged files"
        has_ended = self._checksums.exists() or (
            not self.checkpoints.exists() and any(path.exists() for path in self._results)
        )
        if not has_ended and stored.can_go_on_as(record):
            return None
        if not record.identity.is_known:
            return "is not known to have the same code"
        if differences := stored.differences(record):
            return f"differs ({'; '.join(differences[:4])})"
        return None if self.is_trained() else "has missing or damaged files"

    def _move_aside(self, obstacle: str) -> RunFolder:
        here = self.path.resolve()
        # The mark comes first, so that a pattern such as erm-quick-seed* does not take these too.
        siblings = (here.with_name(f"earlier-{number}-{here.name}") for number in count(1))
        sibling = next(path for path in siblings if not path.exists())
        sibling.mkdir()
        self._move_run(sibling)
        log.warning(
            "The run in %s %s, so this one trains anew. It is kept in %s.", self.path, obstacle, sibling
        )
        return RunFolder(sibling)

    def _move_run(self, destination: Path) -> None:
        """The lock and the user's own files stay. The record goes last, so no result is left without it."""
        parts = [self.checkpoints, *self._logs, self._metrics, *self._results, self._checksums]
        for path in filter(Path.exists, [*parts, self._record]):
            shutil.move(path, destination / path.name)

    def write_history(self, history: list[dict[str, float]]) -> None:
        write_atomically(self._metrics, _frame(history).to_csv(index=False).encode())

    def read_history(self) -> list[dict[str, float]]:
        rows: Any = pd.read_csv(self._metrics).to_dict("records")
        return [{name: value for name, value in row.items() if pd.notna(value)} for row in rows]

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


def _checksum_line(path: Path) -> bytes:
    """As `sha256sum` writes it. Empty for a file that is not there."""
    return f"{sha256_of(path)}  {path.name}\n".encode() if path.is_file() else b""


def _frame(history: list[dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame(history).astype({"step": int})
