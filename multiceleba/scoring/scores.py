"""Scoring one or several runs of a method, and comparing methods."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.guiding import guiding_note
from multiceleba.scoring.estimates import Estimate, Estimator
from multiceleba.scoring.metrics import train_cell_sizes
from multiceleba.scoring.probabilities import Predictions, probability_metrics
from multiceleba.scoring.report import CellScore, Report, SettingScores

_MOST_ABSENT = 100


class Comparison:
    """Several methods' runs on the same people, so that their differences are paired."""

    def __init__(self, split: Split, methods: Sequence[Sequence[np.ndarray | Predictions]]) -> None:
        """Each method is a list of runs, and each run has a class for every item of `split`."""
        self._asked, self._split = split.grouping.bias_names, split.scorable
        self._estimators = [Estimator(setting) for setting in _settings(self._split)]
        self._runs = [[r if isinstance(r, Predictions) else Predictions(r) for r in runs] for runs in methods]
        self._hits = [np.array([run.classes == split.targets for run in runs]) for runs in self._runs]

    def report(self, method: int = 0) -> Report:
        split, record, hits = self._split, self._split.benchmark.record, self._hits[method]
        measures, notes = probability_metrics(split, self._runs[method])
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
            resampled="images" if split.people is None else "people",
            settings=[_setting_scores(estimator, hits) for estimator in self._estimators],
            probability_metrics=measures,
            probability_notes=notes,
            unscored_biases=tuple(name for name in self._asked if name not in split.grouping.bias_names),
            guiding_note=guiding_note(split.grouping.biases),
        )

    def lead(self, method: int, other: int, comparisons: int = 1) -> dict[str, Estimate]:
        """Each metric of `method` minus that of `other`, under the biases asked for.

        If this pair is one of several `comparisons`, the 95% hold for all of them at once.
        """
        return self._estimators[0].leads(self._hits[method], self._hits[other], comparisons)


def score(split: Split, runs: Sequence[np.ndarray | Predictions]) -> Report:
    return Comparison(split, [runs]).report()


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
    return SettingScores(
        grouping.bias_names,
        estimator.metrics(hits),
        cells,
        empty_cells=empty,
        absent_cells=list(islice(grouping.absent(), _MOST_ABSENT)),
        num_absent=grouping.num_absent,
        unlabelled=split.num_unlabelled,
    )


def _settings(split: Split) -> list[Split]:
    """The split, then the same under each other setting of the benchmark that leaves no cell empty."""
    splits = {frozenset(split.grouping.bias_names): split}
    for biases in split.benchmark.record.bias_sets:
        other = split.benchmark.split(split.name, biases)
        if other.pooled_sizes.all():
            splits.setdefault(frozenset(biases), other)
    return list(splits.values())
