"""Scoring one or several runs of a method, and comparing methods."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.errors import UserError
from multiceleba.scoring.estimates import Estimate, Estimator
from multiceleba.scoring.metrics import train_cell_sizes

RESAMPLES = 10_000
MAX_RESAMPLES = 100_000


@dataclass(frozen=True)
class CellScore:
    group: str
    target: int
    meaning: str
    size: int
    train_size: int
    accuracy: Estimate


@dataclass(frozen=True)
class SettingScores:
    """The scores under one set of biases."""

    biases: tuple[str, ...]
    metrics: dict[str, Estimate]
    cells: list[CellScore]
    empty_cells: list[str] = field(default_factory=list)
    """The meanings of the benchmark's cells that have no image in this split."""

    @property
    def conflicting(self) -> str:
        """The name of the group that conflicts with every bias."""
        return "C" * len(self.biases)


@dataclass(frozen=True)
class Report:
    """Print it for tables, index it for a value (`report["unbiased"]`), or call `to_dict`."""

    benchmark: str
    title: str
    """The benchmark's name, with a mark for each of its flags that is set."""
    fingerprint: str
    partial: bool
    synthetic: bool
    generated: bool
    selects_on_test: bool
    metric: str
    """The benchmark's standard one."""
    split: str
    images: int
    runs: int
    resamples: int
    resampled: str
    """The intervals' unit: "people", or "images" if identities are not known."""
    settings: list[SettingScores]
    """The biases asked for, then the benchmark's other settings."""
    overlapping: bool = False
    """Whether a person or an image is in two splits."""

    @property
    def metrics(self) -> dict[str, Estimate]:
        return self.settings[0].metrics

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric].value

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields["settings"][0] | fields

    def __str__(self) -> str:
        from multiceleba.reports.scores import format_report

        return format_report(self)

    __repr__ = __str__


class Resampled:
    """Several methods' runs on the same people, so that their differences are paired."""

    def __init__(
        self, split: Split, methods: Sequence[Sequence[np.ndarray]], resamples: int = RESAMPLES
    ) -> None:
        """Each method is a list of runs, and each run has a class for every item of `split`.

        The spread that resampling people would show is computed, so `resamples` changes no number.
        """
        if not 1 <= resamples <= MAX_RESAMPLES:
            raise UserError(f"Resamples must be from 1 to {MAX_RESAMPLES:,}.")
        if split.name == "test":  # Some data sets' validation has empty cells, and gets fewer metrics.
            split.require_every_cell()
        self._split, self._resamples = split, resamples
        self._estimators = [Estimator(setting) for setting in _settings(split)]
        self._hits = [np.array([run == split.targets for run in runs]) for runs in methods]

    def report(self, method: int = 0) -> Report:
        split, record, hits = self._split, self._split.benchmark.record, self._hits[method]
        return Report(
            benchmark=record.name,
            title=record.title,
            fingerprint=record.fingerprint,
            partial=record.partial,
            synthetic=record.synthetic,
            generated=record.generated,
            selects_on_test=record.selects_on_test,
            overlapping=record.overlapping,
            metric=record.metric,
            split=split.name,
            images=len(split),
            runs=len(hits),
            resamples=self._resamples,
            resampled="images" if split.people is None else "people",
            settings=[_setting_scores(estimator, hits) for estimator in self._estimators],
        )

    def lead(self, method: int, other: int, comparisons: int = 1) -> dict[str, Estimate]:
        """Each metric of `method` minus that of `other`, under the biases asked for.

        If this pair is one of several `comparisons`, the 95% hold for all of them at once.
        """
        return self._estimators[0].leads(self._hits[method], self._hits[other], comparisons)


def score(split: Split, runs: Sequence[np.ndarray], resamples: int = RESAMPLES) -> Report:
    return Resampled(split, [runs], resamples).report()


def _setting_scores(estimator: Estimator, hits: np.ndarray) -> SettingScores:
    split, grouping = estimator.split, estimator.split.grouping
    accuracies, train_sizes = estimator.cells(hits), train_cell_sizes(split)
    cells = [
        CellScore(
            group=grouping.group_of(cell),
            target=int(grouping.cell_classes[cell]),
            meaning=grouping.meaning(cell),
            size=int(split.cell_sizes[cell]),
            train_size=int(train_sizes[cell]),
            accuracy=accuracies[cell],
        )
        for cell in np.flatnonzero(split.cell_sizes).tolist()
    ]
    empty = [grouping.meaning(cell) for cell in np.flatnonzero(split.cell_sizes == 0).tolist()]
    return SettingScores(grouping.bias_names, estimator.metrics(hits), cells, empty)


def _settings(split: Split) -> list[Split]:
    """The split, then the same under each other setting of the benchmark that leaves no cell empty."""
    splits = {frozenset(split.grouping.bias_names): split}
    for biases in split.benchmark.record.bias_sets:
        other = split.benchmark.split(split.name, biases)
        if other.pooled_sizes.all():
            splits.setdefault(frozenset(biases), other)
    return list(splits.values())
