"""Bounds for `worst`, the one metric that is no weighted sum of cells.

The lowest of several close cells is partly bad luck. So a bound that rests on having picked it must hold
for all cells that could have been picked (Bonferroni). A bound for several runs is the mean of their own.
"""

import math
from collections.abc import Sequence

import numpy as np

from multiceleba.scoring.sampling_error import DOWN, TAIL, UP, CellMeans, ratio


def worst_bounds(runs: Sequence[CellMeans], tail: float) -> tuple[float, float]:
    lows = [_lowest(run.bounds(DOWN, tail), run) for run in runs]
    highs = [_lowest(run.bounds(UP, tail / _candidates(run)), run) for run in runs]
    return float(np.mean(lows)), float(np.mean(highs))


def lead_bounds(ours: Sequence[CellMeans], theirs: Sequence[CellMeans], tail: float) -> tuple[float, float]:
    """Of our `worst` minus theirs."""
    # Any pairing will do that uses a method's runs equally often. Sorted, the files' order does not count.
    ours, theirs = (sorted(runs, key=lambda run: _lowest(run.means, run)) for runs in (ours, theirs))
    pairs = [(ours[i % len(ours)], theirs[i % len(theirs)]) for i in range(math.lcm(len(ours), len(theirs)))]
    lows = [_least_lead(one, other, tail) for one, other in pairs]
    highs = [-_least_lead(other, one, tail) for one, other in pairs]
    return float(np.mean(lows)), float(np.mean(highs))


def _least_lead(ours: CellMeans, theirs: CellMeans, tail: float) -> float:
    """Whichever of our cells is truly the worst, it leads their worst by as much as it leads any of theirs.

    Each is held against the same cell of theirs, image by image, and against their surest low cell.
    """
    layout = ours.layout
    tail /= _candidates(theirs)
    paired = CellMeans(ours.scores - theirs.scores, layout, floor=-100).bounds(DOWN, tail)

    ceilings = theirs.bounds(UP, tail)
    rival = np.where(layout.cell_sizes, ceilings, np.inf).argmin()
    fall, rise = ours.means - ours.bounds(DOWN, tail), ceilings[rival] - theirs.means[rival]
    # Two cells may share people. That widens the bound if their errors pull apart, and never narrows it.
    in_rival = layout.by_person(theirs.residuals * (layout.cells == rival))
    covariance = layout.by_cell(ours.residuals * in_rival[layout.people])
    correlation = ratio(covariance, np.sqrt(ours.errors.variance * theirs.errors.variance[rival]))
    reach = np.sqrt(fall**2 + rise**2 - 2 * np.minimum(correlation, 0) * fall * rise)
    return _lowest(np.maximum(paired, ours.means - theirs.means[rival] - reach), ours)


def _candidates(run: CellMeans) -> int:
    """How many cells cannot be ruled out as the worst."""
    filled = run.layout.cell_sizes > 0
    tail = TAIL / filled.sum()
    return int(np.sum(run.bounds(DOWN, tail)[filled] <= _lowest(run.bounds(UP, tail), run)))


def _lowest(values: np.ndarray, run: CellMeans) -> float:
    return float(values[run.layout.cell_sizes > 0].min())
