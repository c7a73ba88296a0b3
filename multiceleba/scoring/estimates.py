"""Every metric of a split with its interval: for a method's runs, and for one method's lead on another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.scoring.metrics import cluster_weights, defined_weights, metric_value
from multiceleba.scoring.sampling_error import DOWN, SIDES, TAIL, UP, CellMeans, Layout, sum_error
from multiceleba.scoring.worst import lead_bounds, worst_bounds


@dataclass(frozen=True)
class Estimate:
    """A score in percent: the mean over runs."""

    value: float
    low: float
    high: float
    """`low` and `high` bound the 95% interval of sampling error."""
    std: float | None = None
    """The sample standard deviation over runs, if there are several."""

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


class Estimator:
    """`hits` says for each run (rows) which items of the split (columns) it got right.

    With `comparisons`, the 95% hold for that many intervals at once (Bonferroni).
    """

    def __init__(self, split: Split) -> None:
        self.split = split
        clusterings = cluster_weights(split)
        self._cluster_weights = [weights for _, weights in clusterings]
        self._layouts = [
            Layout(split.cells, split.people, split.grouping.num_cells),
            Layout(np.zeros_like(split.cells), split.people, 1),
            *(Layout(cells, split.people, len(weights)) for cells, weights in clusterings),
        ]

    def cells(self, hits: np.ndarray) -> list[Estimate]:
        runs = np.array([run.means for run in self._runs(hits)])
        mean = CellMeans(100 * hits.mean(axis=0), self._layouts[0])
        return _estimates(runs, mean.bounds(DOWN), mean.bounds(UP))

    def metrics(self, hits: np.ndarray, comparisons: int = 1) -> dict[str, Estimate]:
        tail = TAIL / comparisons
        runs = [self._runs(hits, layout) for layout in range(len(self._layouts))]
        accuracies = [np.array([run.means for run in own]) for own in runs]
        means = [CellMeans(100 * hits.mean(axis=0), layout) for layout in self._layouts]
        metrics = {}
        for name, terms in self._terms():
            values = np.sum([metric_value(name, weights, accuracies[i]) for i, weights in terms], axis=0)
            bounds = worst_bounds(runs[0], tail) if name == "worst" else _bounds(means, terms, tail)
            (metrics[name],) = _estimates(values[:, None], *np.array(bounds)[:, None])
        return metrics

    def leads(self, ours: np.ndarray, theirs: np.ndarray, comparisons: int = 1) -> dict[str, Estimate]:
        """Our metrics minus theirs."""
        tail = TAIL / comparisons
        # Counts, not means: the same runs in another order must differ by exactly nothing.
        counts = len(theirs) * ours.sum(axis=0) - len(ours) * theirs.sum(axis=0)
        differences = 100 * counts / (len(ours) * len(theirs))
        means = [CellMeans(differences, layout, floor=-100) for layout in self._layouts]
        leads = {}
        for name, terms in self._terms():
            if name == "worst":
                both = self._runs(ours), self._runs(theirs)
                one, other = (np.mean([metric_value(name, terms[0][1], r.means) for r in rs]) for rs in both)
                value, bounds = one - other, lead_bounds(*both, tail)
            else:
                value = np.sum([metric_value(name, weights, means[i].means) for i, weights in terms])
                bounds = _bounds(means, terms, tail)
            leads[name] = Estimate(float(value), *bounds)
        return leads

    def _runs(self, hits: np.ndarray, layout: int = 0) -> list[CellMeans]:
        return [CellMeans(100.0 * run, self._layouts[layout]) for run in hits]

    def _terms(self) -> Iterator[tuple[str, list[tuple[int, np.ndarray]]]]:
        """Each metric as the layouts that it uses, each with its cells' weights."""
        yield from ((name, [(0, weights)]) for name, weights in defined_weights(self.split))
        yield "accuracy", [(1, np.ones(1))]  # One cell of every item: the cells' sizes are luck too.
        if self._cluster_weights:
            yield "clusters", list(enumerate(self._cluster_weights, 2))


def _bounds(
    means: Sequence[CellMeans], terms: Sequence[tuple[int, np.ndarray]], tail: float
) -> tuple[float, float]:
    weighted = [(means[layout], weights) for layout, weights in terms]
    value, error = sum(weights @ own.means for own, weights in weighted), sum_error(weighted)

    def bound(side: int) -> float:
        room = sum(own.room_to(side, weights).sum() for own, weights in weighted)
        return round(float(value + side * min(error.reach(side, tail), room)), 11)

    low, high = map(bound, SIDES)
    return low, high


def _estimates(runs: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> list[Estimate]:
    """`runs` has a row for each run, and a column for each estimate."""
    values = runs.mean(axis=0)
    spreads = runs.std(axis=0, ddof=1).tolist() if len(runs) > 1 else [None] * len(values)
    bounds = np.minimum(lows, values).tolist(), np.maximum(highs, values).tolist()  # Against rounding.
    return list(map(Estimate, values.tolist(), *bounds, spreads, strict=True))
