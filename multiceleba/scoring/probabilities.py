"""The metrics that need probabilities: AUROC, log loss and calibration error, overall and at their worst."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from multiceleba._util.errors import counted
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN

Kind = Literal["probability", "logit"]
_BINS = 15
_MOST_LOSS = -np.log(np.finfo(np.float64).eps)  # as in scikit-learn


@dataclass(frozen=True, eq=False)
class Predictions:
    """One run's output for each item of a split."""

    classes: np.ndarray
    scores: np.ndarray | None = None
    """A column for each class."""
    kind: Kind = "probability"

    def log_probabilities(self) -> np.ndarray:
        """Unlike probabilities, they keep very sure predictions apart."""
        assert self.scores is not None
        if self.kind == "logit":
            shifted = self.scores - self.scores.max(axis=1, keepdims=True)
            return shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            return np.log(self.scores)


@dataclass(frozen=True)
class Measure:
    """A score without an interval: the mean over runs."""

    value: float
    std: float | None = None
    """The sample standard deviation over runs, if there are several."""
    group: str | None = None
    """For a worst group's score, the group that is worst on average over the runs."""


def probability_metrics(split: Split, runs: Sequence[Predictions]) -> tuple[dict[str, Measure], list[str]]:
    """The metrics, if every run has scores, and what a reader must know about them."""
    if lacking := sum(run.scores is None for run in runs):
        note = f"No AUROC, log loss or calibration error: {lacking} of {len(runs)} runs lack probabilities."
        return {}, [note] if lacking < len(runs) else []
    names, members = _subgroups(split)
    targets, cells = split.targets, np.flatnonzero(split.cell_sizes)
    everyone: list[np.ndarray | slice] = [slice(None), *members]
    aurocs, errors, losses, capped = [], [], [], 0
    for run in runs:
        logs = run.log_probabilities()
        confidence, hits = np.exp(logs.max(axis=1)), logs.argmax(axis=1) == targets
        aurocs.append([_auroc(logs[rows], targets[rows]) for rows in everyone])
        errors.append([_calibration_error(confidence[rows], hits[rows]) for rows in everyone])
        loss = np.minimum(-logs[np.arange(len(targets)), targets], _MOST_LOSS)
        losses.append(
            [loss.mean(), *split.grouping.totals(split.cells, loss)[cells] / split.cell_sizes[cells]]
        )
        capped += int(np.sum(loss == _MOST_LOSS))
    metrics = (
        _measures("auroc", np.array(aurocs), names, worse=-1)
        | _measures("log_loss", np.array(losses), list(map(split.grouping.meaning, cells.tolist())))
        | _measures("ece", np.array(errors), names)
    )
    notes = []
    if undefined := int(np.isnan(aurocs[0][1:]).sum()):
        notes.append(f"The worst AUROC leaves out {counted(undefined, 'subgroup')} with only one class.")
    if capped:
        notes.append(
            f"The true class has a probability of about 0 in {counted(capped, 'prediction')}, which the log "
            f"loss counts as {_MOST_LOSS:.0f} each. Rounded probabilities make it too high."
        )
    return metrics, notes


def _subgroups(split: Split) -> tuple[list[str], list[np.ndarray]]:
    """The name and the items of each combination of bias values, whatever their classes."""
    biases = split.grouping.biases
    if not biases:
        return [], []
    items = split.rows.groupby([bias.column for bias in biases]).indices.values()
    members = [rows for rows in map(np.asarray, items) if split.cells[rows[0]] != UNKNOWN]
    values = split.bias_values[[rows[0] for rows in members]]
    return [", ".join(b.values[v] for b, v in zip(biases, row, strict=True)) for row in values], members


def _auroc(scores: np.ndarray, targets: np.ndarray) -> float:
    """In percent: class 1's of two, else the mean of each class that is there against the rest."""
    present = np.unique(targets)
    if len(present) < 2:
        return np.nan
    areas = []
    for target in [1] if scores.shape[1] == 2 else present:
        own, rest = scores[targets == target, target], np.sort(scores[targets != target, target])
        beaten = np.searchsorted(rest, own, "left") + np.searchsorted(rest, own, "right")  # A tie is half.
        areas.append(beaten.mean() / (2 * len(rest)))
    return 100 * float(np.mean(areas))


def _calibration_error(confidence: np.ndarray, hits: np.ndarray) -> float:
    """In percent. A bin includes its upper edge, and the rounding keeps 0.8 on it."""
    bins = np.ceil(np.round(confidence * _BINS, 12)).astype(np.int64)
    return 100 * float(np.abs(np.bincount(bins, hits - confidence)).sum()) / len(hits)


def _measures(name: str, table: np.ndarray, groups: list[str], worse: int = 1) -> dict[str, Measure]:
    """`table` has a row for each run, with the overall value and then each group's. NaN is undefined."""
    measures = {}
    if not np.isnan(table[0, 0]):
        measures[name] = _over_runs(table[:, 0])
    if not np.isnan(badness := worse * table[:, 1:]).all():
        group = groups[np.nanargmax(badness.mean(axis=0))]
        measures[f"worst_{name}"] = _over_runs(worse * np.nanmax(badness, axis=1), group)
    return measures


def _over_runs(values: np.ndarray, group: str | None = None) -> Measure:
    values = values.round(10) + 0.0  # A file then scores as the numbers that it was written from; and no -0.
    return Measure(float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else None, group)
