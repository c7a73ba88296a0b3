"""Saving and restoring all that a stage needs to go on, as safetensors."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from multiceleba._util.errors import UserError
from multiceleba._util.files import from_versioned_json
from reference_training.engine.replicas import Replicas
from reference_training.engine.selection import Candidate
from reference_training.engine.state import version_1
from reference_training.engine.state.arrays import stored_tensors
from reference_training.engine.state.kinds import Node, Value
from reference_training.engine.state.restore import Restorer
from reference_training.engine.state.snapshot import State
from reference_training.networks.tensor_files import read_tensors, write_tensors

FORMAT_VERSION = 2


@dataclass
class Progress:
    step: int = 0
    """Steps done in the current stage."""
    earlier_steps: int = 0
    """Steps done in the stages before it."""
    stopped: bool = False
    """Whether patience ended the current stage."""
    loss_sum: float = 0.0
    loss_steps: int = 0
    """The steps since the last row of `history`, which `loss_sum` covers."""
    logged: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The sum and the count of each number that the method has logged since that row."""
    history: list[dict[str, float]] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    best_step: int = 0
    rows_checksum: int | None = None
    """Of the rows drawn in the current stage. Version 1 has none."""

    @property
    def total_steps(self) -> int:
        return self.earlier_steps + self.step


@dataclass(frozen=True)
class _Record:
    progress: Progress
    roots: dict[str, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    version_1_tree: Any = None
    format_version: int = FORMAT_VERSION


def save(path: Path, state: State, progress: Progress) -> None:
    snapshot = state.snapshot()
    write_tensors(path, stored_tensors(snapshot), _Record(progress, snapshot.roots, snapshot.nodes))


def load(path: Path | None, replicas: Replicas) -> Saved | None:
    """Rank 0's checkpoint, if it has one. The other ranks need not see its disk."""
    if path is None or not replicas.first(path.exists()):
        return None
    if replicas.rank == 0:
        saved = Saved(path)
        if replicas.count > 1:
            replicas.first_bytes(path.read_bytes())
        return saved
    with TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_bytes(replicas.first_bytes(b""))
        return Saved(copy)


class Saved:
    """A checkpoint that has been read."""

    def __init__(self, path: Path) -> None:
        try:
            tensors, text = read_tensors(path)
        except UserError:
            raise UserError(f"{path} is damaged. Delete it, and the run repeats that stage.") from None
        self._record = from_versioned_json(text, _Record, FORMAT_VERSION, path, version_1.migrate)
        # Tensors that still pointed into the file would keep Windows from replacing it.
        self._tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        self.progress = self._record.progress

    def restore(self, state: State, device: torch.device) -> None:
        record = self._record
        if record.version_1_tree:
            roots = state.roots | {"self": vars(state.roots["self"])}
            version_1.unpack(record.version_1_tree, roots, self._tensors, device)
        restorer = Restorer(state, record.nodes, self._tensors, device)
        for root in record.roots.values():
            restorer.value(root)
