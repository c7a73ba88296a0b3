"""How far a cell's mean, or a weighted sum of them, may lie from its true value.

Errors on one person's photos go together, so people are the unit. Without identities each image is one.
`python -m benchmarks.coverage` checks the bounds by simulation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from multiceleba.benchmark.groups import UNKNOWN

TAIL = 0.025
"""The chance that the truth lies beyond one bound."""
DOWN, UP = SIDES = -1, 1
_MILD_SKEW = 0.05


@dataclass(frozen=True)
class Error:
    """The sampling error of one estimate, or of an array of them."""

    variance: np.ndarray
    third_moment: np.ndarray
    surprise: dict[int, np.ndarray]
    """How far one more person could move the estimate, `DOWN` and `UP`."""
    least_surprise: float = 0
    """The share of that which never fades."""

    def reach(self, side: int, tail: float = TAIL) -> np.ndarray:
        """The distance to the bound on that side: a quantile of the gamma distribution with these moments.

        A few people who all score alike show no variance, and yet prove little. So one more person is
        counted, who scores as far to that side as is possible, as in Clopper and Pearson's interval.
        That person fades as the variance that was seen outgrows their own.
        """
        surprise = self.surprise[side]
        surprise = surprise * np.maximum(
            ratio(surprise**4, surprise**4 + self.variance**2), self.least_surprise
        )
        # A strong skew rests on a few people, and is not trusted to bring the near bound nearer.
        third_moment = np.maximum(side * self.third_moment, -_MILD_SKEW * self.variance**1.5)
        deviation = np.sqrt(self.variance + surprise**2)
        skew = ratio(third_moment + surprise**3, 3 * deviation**3)  # A sixth of the gamma's skewness.
        normal = NormalDist().inv_cdf(1 - tail) - skew
        quantile = normal * (1 + skew * normal + (skew * normal) ** 2 / 3)  # Wilson and Hilferty's cube.
        # Where misses are rare, seeing too few of them also makes the variance look too small.
        lag = ratio(np.maximum(third_moment, 0), 2 * self.variance)
        return surprise + lag + deviation * quantile


class Layout:
    """Who has how many images in which cell. A part is one person's images in one cell."""

    def __init__(self, cells: np.ndarray, people: np.ndarray | None, num_cells: int) -> None:
        self.is_counted = cells != UNKNOWN
        people = np.arange(len(cells)) if people is None else np.unique(people, return_inverse=True)[1]
        cells, people = cells[self.is_counted], people[self.is_counted]
        parts, self.part_of_image = np.unique(people * num_cells + cells, return_inverse=True)
        self.people, self.cells = np.divmod(parts, num_cells)
        self.cell_sizes = np.bincount(cells, minlength=num_cells)
        self.shares = np.bincount(self.part_of_image) / self.cell_sizes[self.cells]
        self.typical_shares = self.by_cell(self.shares**2)
        """In each cell, the share of the person in a random photo."""

    def by_cell(self, parts: np.ndarray) -> np.ndarray:
        return np.bincount(self.cells, parts, len(self.cell_sizes))

    def by_person(self, parts: np.ndarray) -> np.ndarray:
        return np.bincount(self.people, parts)


class CellMeans:
    """The cells' means of a score that each image has, from `floor` to 100. An empty cell's is 0."""

    def __init__(self, scores: np.ndarray, layout: Layout, floor: int = 0) -> None:
        self.scores, self.layout, self.floor = scores, layout, floor
        cells, shares, scores = layout.cells, layout.shares, scores[layout.is_counted]
        sums = np.bincount(layout.part_of_image, scores)
        self.means = ratio(layout.by_cell(sums), layout.cell_sizes)
        self.room = {DOWN: self.means - floor, UP: 100 - self.means}
        # Whoever owns a cell cannot differ from its mean, and is compared with the rest of the split.
        alone, sizes = shares == 1, layout.cell_sizes[cells]
        centres = np.where(alone, scores.mean(), self.means[cells])
        rest = 1 - np.where(alone, sizes / len(scores), shares)
        self.residuals = ratio(sums / sizes - shares * centres, rest)
        """For each part, how much lower its cell's mean would be without it: the jackknife."""

    @cached_property
    def errors(self) -> Error:
        """Of each cell."""
        by_cell, squares = self.layout.by_cell, self.residuals**2
        newcomer = self.layout.typical_shares / (1 + self.layout.typical_shares)
        surprise = {side: newcomer * self.room[side] for side in SIDES}
        # One cell's accuracy moves in coarse steps, which a sum over cells smooths out.
        return Error(by_cell(squares), by_cell(squares * self.residuals), surprise, least_surprise=0.3)

    def bounds(self, side: int, tail: float = TAIL) -> np.ndarray:
        """Of each cell."""
        return np.clip(self.means + side * self.errors.reach(side, tail), self.floor, 100)

    def room_to(self, side: int, weights: np.ndarray) -> np.ndarray:
        """How far each cell could move a sum with these weights to that side."""
        return np.abs(weights) * np.where(weights > 0, self.room[side], self.room[-side])


def sum_error(terms: Sequence[tuple[CellMeans, np.ndarray]]) -> Error:
    """Of a sum of cell means with their weights. Each term may cut the images into cells of its own."""
    residuals = np.sum([m.layout.by_person(w[m.layout.cells] * m.residuals) for m, w in terms], axis=0)
    squares = residuals**2
    return Error(squares.sum(), squares @ residuals, {side: _surprise(terms, side) for side in SIDES})


def _surprise(terms: Sequence[tuple[CellMeans, np.ndarray]], side: int) -> np.ndarray:
    """From one more person in the cell where that counts most, or from one with photos in many cells."""
    in_one_cell, shares, moves = [], [], []
    for means, weights in terms:
        layout, room = means.layout, means.room_to(side, weights)
        in_one_cell.append((room * layout.typical_shares).max())
        shares.append(layout.by_person(np.abs(weights)[layout.cells] * layout.shares))
        moves.append(layout.by_person(room[layout.cells] * layout.shares))
    return np.max([*in_one_cell, np.average(np.sum(moves, axis=0), weights=np.sum(shares, axis=0))])


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
