"""Scoring one or several runs of a method, and comparing methods."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from multiceleba.benchmark.table import Split
from multiceleba.errors import UserError
from multiceleba.scoring.metrics import cluster_cells, cluster_metric, defined_metrics, train_cell_sizes
from multiceleba.scoring.resampling import resample_accuracy

RESAMPLES = 10_000
MAX_RESAMPLES = 100_000
_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """A score in percent: the mean over runs."""

    value: float
    low: float
    high: float
    """`low` and `high` bound the 95% interval of sampling error."""
    std: float | None = None
    """The sample standard deviation over runs, if there are several."""

    @classmethod
    def from_draws(cls, draws: np.ndarray) -> "Estimate":
        """`draws` is (1 + resamples, runs), the split itself first."""
        low, high = np.percentile(draws[1:].mean(axis=1), [2.5, 97.5])
        std = float(draws[0].std(ddof=1)) if draws.shape[1] > 1 else None
        return cls(float(draws[0].mean()), float(low), float(high), std)

    def widened(self, sizes: np.ndarray) -> "Estimate":
        """For a mean over cells of these sizes. Resampling a perfect score only gives perfect scores, so
        the interval is made to reach at least as far from 100, and from 0, as Wilson's does for one."""
        reach = float(_reach(len(sizes) ** 2 / (1 / sizes).sum()))
        return replace(self, low=min(self.low, 100 - reach), high=max(self.high, reach))

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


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

    @property
    def conflicting(self) -> str:
        """The name of the group that conflicts with every bias."""
        return "C" * len(self.biases)


@dataclass(frozen=True)
class Report:
    """Print it for tables, index it for a value (`report["unbiased"]`), or call `to_dict`."""

    benchmark: str
    title: str
    """The benchmark's name, with a mark for each of the four flags below that is set."""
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
    """"people", or "images" if identities are not known."""
    settings: list[SettingScores]
    """The biases asked for, then the benchmark's other settings."""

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
    """Several methods' runs under the same resamples, so that their differences are paired."""

    def __init__(
        self, split: Split, methods: Sequence[Sequence[np.ndarray]], resamples: int = RESAMPLES
    ) -> None:
        """Each method is a list of runs, and each run has a class for every item of `split`."""
        if not 1 <= resamples <= MAX_RESAMPLES:
            raise UserError(f"Resamples must be from 1 to {MAX_RESAMPLES:,}.")
        if split.name == "test":  # Some data sets' validation has empty cells, and gets fewer metrics.
            split.require_every_cell()
        self._splits = _settings(split)
        self._clusters = cluster_cells(split)
        self._resamples = resamples
        hits = np.array([run == split.targets for runs in methods for run in runs])
        cellings = [*(s.cells for s in self._splits), *self._clusters]
        accuracies = resample_accuracy(hits, cellings, split.people, resamples)
        missing = split.grouping.num_cells - accuracies[0].shape[-1]
        accuracies[0] = np.pad(accuracies[0], [(0, 0), (0, 0), (0, missing)], constant_values=np.nan)
        edges = np.cumsum([len(runs) for runs in methods])[:-1]
        self._accuracies = [np.split(accuracy, edges, axis=1) for accuracy in accuracies]

    def report(self, method: int = 0) -> Report:
        split, record = self._splits[0], self._splits[0].benchmark.record
        return Report(
            benchmark=record.name,
            title=record.title,
            fingerprint=record.fingerprint,
            partial=record.partial,
            synthetic=record.synthetic,
            generated=record.generated,
            selects_on_test=record.selects_on_test,
            metric=record.metric,
            split=split.name,
            images=len(split),
            runs=self._accuracies[0][method].shape[1],
            resamples=self._resamples,
            resampled="images" if split.people is None else "people",
            settings=[self._setting_scores(setting, method) for setting in range(len(self._splits))],
        )

    def lead(self, method: int, other: int) -> dict[str, Estimate]:
        """Each metric of `method` minus that of `other`, under the biases asked for."""
        ours, theirs = self._metric_draws(0, method), self._metric_draws(0, other)
        return {
            name: replace(
                Estimate.from_draws(ours[name] - theirs[name].mean(axis=1, keepdims=True)), std=None
            )
            for name in ours
        }

    def _metric_draws(self, setting: int, method: int) -> dict[str, np.ndarray]:
        metrics = defined_metrics(self._accuracies[setting][method], self._splits[setting])
        clustered = [accuracy[method] for accuracy in self._accuracies[len(self._splits) :]]
        return metrics | cluster_metric(clustered, self._clusters)

    def _setting_scores(self, setting: int, method: int) -> SettingScores:
        split, accuracy = self._splits[setting], self._accuracies[setting][method]
        grouping = split.grouping
        cells = [
            CellScore(
                group=grouping.group_of(cell),
                target=int(grouping.cell_classes[cell]),
                meaning=grouping.meaning(cell),
                size=int(split.cell_sizes[cell]),
                train_size=int(train_size),
                accuracy=Estimate.from_draws(accuracy[..., cell]).widened(split.cell_sizes[[cell]]),
            )
            for cell, train_size in enumerate(train_cell_sizes(split))
            if split.cell_sizes[cell]
        ]
        metrics = {
            name: Estimate.from_draws(draws) for name, draws in self._metric_draws(setting, method).items()
        }
        if "worst" in metrics:
            low = min(metrics["worst"].low, *(cell.accuracy.low for cell in cells))
            metrics["worst"] = replace(
                metrics["worst"],
                low=low,
                high=_worst_ceiling(
                    accuracy[..., split.cell_sizes > 0], split.cell_sizes[split.cell_sizes > 0]
                ),
            )
        averaged = {
            name: split.cell_sizes[grouping.cell_groups == i] for i, name in enumerate(grouping.groups)
        }
        for name, sizes in (averaged | {grouping.mean_metric: split.cell_sizes}).items():
            if name in metrics:
                metrics[name] = metrics[name].widened(sizes[sizes > 0])
        return SettingScores(grouping.bias_names, metrics, cells)


def score(split: Split, runs: Sequence[np.ndarray], resamples: int = RESAMPLES) -> Report:
    return Resampled(split, [runs], resamples).report()


def _reach(images: np.ndarray) -> np.ndarray:
    return 100 * _Z**2 / (images + _Z**2)


def _worst_ceiling(accuracy: np.ndarray, sizes: np.ndarray) -> float:
    """The lowest of several close cells is biased low, and resampling it is lower still. So its upper
    bound is the lowest of the cells' own, made to hold for all of them at once (Bonferroni)."""
    ceilings = np.percentile(accuracy[1:], 100 - 2.5 / accuracy.shape[-1], axis=0)
    return float(np.maximum(ceilings, _reach(sizes)).min(axis=-1).mean())


def _settings(split: Split) -> list[Split]:
    """The split, then the same under each other setting of the benchmark that leaves no cell empty."""
    splits = {frozenset(split.grouping.bias_names): split}
    for biases in split.benchmark.record.settings:
        other = split.benchmark.split(split.name, biases)
        if other.pooled_sizes.all():
            splits.setdefault(frozenset(biases), other)
    return list(splits.values())
