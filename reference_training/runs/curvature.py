"""The curvature of the loss along training, from runs' snapshots (the paper's appendix A.5)."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from tqdm import tqdm

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, write_atomically
from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.source import BatchSource
from multiceleba.reports.curves import curves_png
from reference_training.networks.classifier import Classifier, load_model
from reference_training.parts.hessian import curvature_of
from reference_training.runs.folder import RunFolder
from reference_training.runs.predict import own_benchmark, prepare

_IMAGES_AT_ONCE = 32
_QUANTITIES = {"trace": "trace of the Hessian", "squared_gradient": "squared norm of the gradient"}


def curvature(
    runs: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
    out: PathLike | None = None,
    *,
    plotted: str = "trace",
    images: int = 256,
    probes: int = 4,
    root: PathLike | None = None,
    device: str | None = None,
    model: Any = None,
) -> pd.DataFrame:
    """A row for each snapshot of each run: `run`, `step`, `trace`, `trace_error` and `squared_gradient`.

    The loss is the sum of the groups' cross-entropies, by the run's group weights at that step. They are
    equal for a run that has none, or has them for other groups than G/C patterns.

    Args:
        runs: Folders of runs with `snapshots=True`, or a dict of them by their names in the plot.
        out: Also draw one curve for each run in this PNG file.
        plotted: "trace" or "squared_gradient".
        images: Training images to measure on, shared equally among the cells.
        probes: Random directions for the trace's estimate.
        root: Where benchmarks are stored.
        device: By default a GPU if there is one.
        model: For runs on your own network, its function or module, as for `load_model`.
    """
    if plotted not in _QUANTITIES or probes < 2 or images < 1:
        raise UserError(
            f"`plotted` is {' or '.join(_QUANTITIES)}, `probes` at least 2, and `images` at least 1."
        )
    if out is not None and Path(out).suffix.lower() != ".png":
        raise UserError(f"The plot is a PNG, so `out` needs a file ending in .png, not {out}.")
    if not isinstance(runs, Mapping):
        runs = {os.fspath(run): run for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)}
    folders = {name: RunFolder(Path(run)) for name, run in runs.items()}
    snapshots = [(name, *found) for name, folder in folders.items() for found in _snapshots(folder)]
    if not snapshots:
        raise UserError("Name at least one run.")
    meters = {name: _Meter(folder, images, root, device) for name, folder in folders.items()}
    table = pd.DataFrame(
        {"run": name, "step": step, **meters[name].measure(load_model(path, model=model), step, probes)}
        for name, step, path in tqdm(snapshots, "curvature", leave=False, delay=2, disable=None)
    )
    if out is not None:
        curves = {name: rows.set_index("step")[plotted] for name, rows in table.groupby("run", sort=False)}
        wide = pd.DataFrame(curves).sort_index()
        title = "Curvature of the training loss"
        plot = curves_png(wide.index.tolist(), wide.to_dict("list"), title, _QUANTITIES[plotted])  # type: ignore[arg-type]
        write_atomically(Path(out), plot)
    return table


def _snapshots(folder: RunFolder) -> list[tuple[int, Path]]:
    folder.read_record()
    if not (
        found := [(int(path.stem[5:]), path) for path in folder.snapshots.glob("step-*[0-9].safetensors")]
    ):
        raise UserError(f"{folder.path} kept no weights along its training. Train with --snapshots.")
    return sorted(found)


class _Meter:
    """One run's loss, always on the same training images, without augmentation."""

    def __init__(self, folder: RunFolder, images: int, root: PathLike | None, device: str | None) -> None:
        self._record, self._device = folder.read_record(), device
        self._history = {row["step"]: row for row in folder.read_history()}
        self._split = own_benchmark(folder, self._record, root).split(
            "train", self._record.settings["biases"]
        )
        self._rows = _balanced_draw(self._split, images)

    def measure(self, model: Classifier, step: int, probes: int) -> dict[str, float]:
        inputs, settings = prepare(model, self._split, self._record, self._device), self._record.settings
        model.mixed_precision = False
        model.freeze(1 if settings["features"] else settings["frozen"])
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # The fast kernels have no second derivative.
            return asdict(curvature_of(self._losses(model, inputs, step), trained, probes))

    def _losses(self, model: Classifier, inputs: BatchSource, step: int) -> Iterator[torch.Tensor]:
        split, row = self._split, self._history.get(step, {})
        logged = [row.get(f"weight {name}", math.nan) for name in split.grouping.group_names]
        weights = np.full(len(logged), 1 / len(logged)) if np.isnan(logged).all() else np.nan_to_num(logged)
        groups = split.group_ids[self._rows]
        shares = weights[groups] / np.bincount(groups)[groups]
        for start in range(0, len(shares), _IMAGES_AT_ONCE):
            rows, own = (values[start : start + _IMAGES_AT_ONCE] for values in (self._rows, shares))
            targets = torch.tensor(split.targets[rows], device=inputs.device)
            losses = F.cross_entropy(model(inputs.fetch(rows)), targets, reduction="none")
            yield losses @ torch.from_numpy(own).to(losses)


def _balanced_draw(split: Split, images: int) -> np.ndarray:
    cells = pd.Series(split.cells)[split.cells >= 0].sample(frac=1, random_state=0)
    if cells.empty:
        raise UserError("No training image has all of the run's bias labels, so the groups have no loss.")
    return np.sort(cells.groupby(cells).head(math.ceil(images / cells.nunique())).index)
