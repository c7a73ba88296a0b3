"""Which attributes the predictions go with, among images of one class and the same known biases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.record import Attribute
from multiceleba.inspection.strata import SEARCH_TAIL, strata_of
from multiceleba.scoring.estimates import Estimate
from multiceleba.scoring.sampling_error import SIDES, CellMeans, Layout, ratio, sum_error

_CANDIDATES = 8


@dataclass(frozen=True)
class Reliance:
    """How much more often a class is predicted for images with a value than for like images without it."""

    attribute: Attribute
    having: int
    predicted: int
    difference: Estimate
    share_with: float
    share_without: float
    images: int
    """Those on the rarer side of the comparison."""
    beyond_first: Estimate | None = None
    """For a later finding, the difference when the first is held fixed too. A named bias always is."""

    @property
    def is_found(self) -> bool:
        return self.difference.excludes_zero

    @property
    def clearance(self) -> float:
        """How far the interval stays from zero. Unlike the value, luck does not make it large."""
        return max(self.difference.low, -self.difference.high)


def scan(split: Split, classes: np.ndarray) -> list[Reliance]:
    """The surest first. An attribute that never varies among like images has no entry."""
    attributes, biases = split.benchmark.record.attributes, split.grouping.biases
    comparisons = (_Comparison(split, classes, attribute, biases) for attribute in attributes)
    strongest = filter(None, (comparison.strongest() for comparison in comparisons))
    reliances = sorted(strongest, key=lambda reliance: -reliance.clearance)
    for place, later in enumerate(reliances[1:], 1):
        if later.is_found and reliances[0].attribute not in biases:
            stricter = _Comparison(split, classes, later.attribute, (*biases, reliances[0].attribute))
            if rest := stricter.measure(later.having, later.predicted):
                reliances[place] = replace(later, beyond_first=rest.difference)
    return reliances


class _Comparison:
    """One attribute's values against the predictions, within strata of the class and the `fixed` labels."""

    def __init__(
        self, split: Split, classes: np.ndarray, attribute: Attribute, fixed: Sequence[Attribute]
    ) -> None:
        values = split.rows[attribute.column].to_numpy(np.int64)
        labels = [split.rows[other.column].to_numpy(np.int64) for other in fixed if other != attribute]
        strata = strata_of([np.where(values == UNKNOWN, UNKNOWN, split.targets), *labels])
        known = strata != UNKNOWN
        self.attribute, self.num_classes = attribute, split.grouping.num_classes
        self.strata, self.values, self.classes = strata[known], values[known], classes[known]
        self.people = None if split.people is None else split.people[known]
        self.own_values, self.own_classes = _telling(len(attribute.values)), _telling(self.num_classes)
        looks = len(split.benchmark.record.attributes) * len(self.own_values) * len(self.own_classes)
        self.tail = SEARCH_TAIL / looks

    def strongest(self) -> Reliance | None:
        """The bounds hold for every pair of a value and a class, and so for whichever is picked."""
        pairs = self._candidates() if len(self.strata) else []
        measured = filter(None, (self.measure(*pair) for pair in pairs))
        return max(measured, key=lambda reliance: reliance.clearance, default=None)

    def measure(self, having: int, predicted: int) -> Reliance | None:
        """Each stratum counts by what it can tell (Mantel and Haenszel), so a tiny one adds little noise."""
        has = self.values == having
        sizes, holders = np.bincount(self.strata), np.bincount(self.strata, has)
        weights = ratio(holders * (sizes - holders), sizes)
        used = weights[self.strata] > 0
        if not used.any():
            return None
        weights /= weights.sum()
        people = None if self.people is None else self.people[used]
        layout = Layout((2 * self.strata + has)[used], people, 2 * len(sizes))
        shares = CellMeans(100.0 * (self.classes[used] == predicted), layout)
        share_without, share_with = (weights @ shares.means.reshape(-1, 2)).tolist()
        difference = _estimate(shares, np.outer(weights, (-1, 1)).ravel(), self.tail)
        images = int(np.bincount(has[used]).min())
        return Reliance(self.attribute, having, predicted, difference, share_with, share_without, images)

    def _candidates(self) -> list[tuple[int, int]]:
        """The pairs whose counts are furthest from what their strata suggest. To bound all is slow."""
        if len(self.own_values) * len(self.own_classes) <= _CANDIDATES:
            return list(product(self.own_values, self.own_classes))
        ones, sizes = np.ones(len(self.strata)), np.bincount(self.strata)
        num_values, num_strata = len(self.attribute.values), len(sizes)
        holders = csr_array((ones, (self.values, self.strata)), (num_values, num_strata))
        shares = csr_array(
            (1 / sizes[self.strata], (self.strata, self.classes)), (num_strata, self.num_classes)
        )
        seen = csr_array((ones, (self.values, self.classes)), (num_values, self.num_classes))
        excess = abs(seen - holders @ shares).toarray()
        evidence = excess / np.sqrt((holders @ (shares - shares * shares)).toarray() + excess + 1)
        varies = np.bincount(
            self.values, 1 - holders[self.values, self.strata] / sizes[self.strata], num_values
        )
        evidence = np.where(varies[:, None] > 0, evidence, -1)[np.ix_(self.own_values, self.own_classes)]
        best = np.unravel_index(np.argsort(-evidence, axis=None, kind="stable")[:_CANDIDATES], evidence.shape)
        return [(self.own_values[row], self.own_classes[column]) for row, column in zip(*best, strict=True)]


def _telling(count: int) -> range:
    """Of two values or classes, the first only mirrors the second."""
    return range(int(count == 2), count)


def _estimate(means: CellMeans, weights: np.ndarray, tail: float) -> Estimate:
    """So far out in the tail, a variance from few people is too rough to go without Student's margin."""
    layout, value = means.layout, float(weights @ means.means)
    stakes = layout.by_person(np.abs(weights)[layout.cells] * layout.shares) ** 2
    freedom = max(stakes.sum() ** 2 / (stakes @ stakes) - 1, 1)  # Satterthwaite's.
    error = sum_error([(means, weights)])
    margin = (ndtri(tail) - stdtrit(freedom, tail)) * np.sqrt(error.variance)
    low, high = (np.clip(value + side * (error.reach(side, tail) + margin), -100, 100) for side in SIDES)
    return Estimate(value, float(low), float(high))
