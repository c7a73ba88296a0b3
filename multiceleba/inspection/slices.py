"""The worst slices: parts of a class or a cell that share one more label, and surely score below it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.record import Attribute
from multiceleba.inspection.strata import SEARCH_TAIL, strata_of
from multiceleba.scoring.estimates import Estimate
from multiceleba.scoring.sampling_error import DOWN, UP, CellMeans, Layout

_MOST_SLICES = 8
_FEWEST_IMAGES = 10


@dataclass(frozen=True, eq=False)
class Slice:
    whole: str
    """The class or the cell that it is a part of."""
    attribute: Attribute
    having: int
    rows: np.ndarray
    accuracy: Estimate
    whole_accuracy: float


def worst_slices(split: Split, classes: np.ndarray) -> list[Slice]:
    """By their upper bounds, which allow for all slices looked at: a small one cannot lead by bad luck."""
    hits, attributes = 100.0 * (classes == split.targets), split.benchmark.record.attributes
    cuts = [(attribute, False) for attribute in attributes]
    if biases := split.grouping.biases:
        cuts += [(attribute, True) for attribute in attributes if attribute not in biases]
    found = [s for attribute, in_cells in cuts for s in _below(split, hits, attribute, in_cells, len(cuts))]
    chosen, covered = [], np.zeros(len(split), bool)
    for candidate in sorted(found, key=lambda candidate: candidate.accuracy.high):
        if covered[candidate.rows].mean() <= 0.5:  # Else it mostly repeats those above it.
            chosen.append(candidate)
            covered[candidate.rows] = True
    return chosen[:_MOST_SLICES]


def _below(
    split: Split, hits: np.ndarray, attribute: Attribute, in_cells: bool, num_cuts: int
) -> Iterator[Slice]:
    """The lowest few of one attribute's slices."""
    grouping, values = split.grouping, split.rows[attribute.column].to_numpy(np.int64)
    wholes = split.cells if in_cells else split.targets
    slices = strata_of([wholes, values])
    rows = np.flatnonzero(slices != UNKNOWN)
    slices = slices[rows]
    large = np.bincount(slices) >= _FEWEST_IMAGES
    if not large.any():
        return
    layout = Layout(slices, None if split.people is None else split.people[rows], len(large))
    means, tail = CellMeans(hits[rows], layout), SEARCH_TAIL / num_cuts / large.sum()
    lows, highs = means.bounds(DOWN, tail), means.bounds(UP, tail)
    first_rows = rows[np.unique(slices, return_index=True)[1]]
    owners = wholes[first_rows]
    usual = np.bincount(wholes[rows], hits[rows])[owners] / np.bincount(wholes[rows])[owners]
    worse = np.flatnonzero(large & (highs < usual))
    for i in worse[np.argsort(highs[worse], kind="stable")][:_MOST_SLICES]:
        whole = grouping.meaning(owners[i]) if in_cells else grouping.target.values[owners[i]]
        accuracy = Estimate(float(means.means[i]), float(lows[i]), float(highs[i]))
        yield Slice(
            whole, attribute, int(values[first_rows[i]]), rows[slices == i], accuracy, float(usual[i])
        )
