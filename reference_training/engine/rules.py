"""The selection rules: what each looks at on validation, and the score that it makes of that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.scoring.metrics import defined_weights
from reference_training.engine.selection import Candidate

_LEAST_SHARE = 1 / 16


@dataclass(frozen=True)
class Rule:
    name: str
    groups: Literal["cells", "classes", "inferred"]
    """How it divides validation. It sees nothing else of a row's labels."""
    score: Literal["worst", "mean", "metric", "step"]
    """The worst group's accuracy, the mean over groups, the benchmark's metric of its name, or the step."""

    @property
    def reads_bias_labels(self) -> bool:
        return self.groups == "cells"

    def fits(self, val: Split) -> bool:
        """Whether the split has the labels and the images that it needs."""
        return not self.reads_bias_labels or self.name in dict(defined_weights(val.scorable))

    def selection(self, val: Split, chosen: Candidate) -> Selection:
        """Where the split has no bias label, its cells are its classes."""
        return Selection(self.name, self.reads_bias_labels and bool(val.scorable.grouping.biases), chosen)

    def on(
        self, val: Split, inferred: Callable[[], np.ndarray] | None = None, left_out: ArrayLike = ()
    ) -> Judge:
        """Without `inferred`, the classes stand in for a method's groups. Rows `left_out` do not count."""
        if self.groups == "cells":
            val = val.scorable
            groups, count = val.cells, val.grouping.num_cells
        else:
            groups = _numbered(inferred() if inferred and self.groups == "inferred" else val.targets, val)
            count = groups.max() + 1
        groups = np.where(np.isin(np.arange(len(groups)), left_out), -1, groups)
        sizes = np.bincount(groups[groups >= 0], minlength=count)
        if not sizes.any():
            raise UserError(
                f"The method trains on all that `{self.name}` would judge. Try --select worst-class."
            )
        if self.score != "metric":
            return Judge(self, groups, (sizes > 0) / np.count_nonzero(sizes))
        weights = dict(defined_weights(val))[self.name] if self.reads_bias_labels else sizes / sizes.sum()
        return Judge(self, groups, weights)


RULES = {
    rule.name: rule
    for rule in (
        Rule("worst", "cells", "worst"),
        Rule("unbiased", "cells", "metric"),
        Rule("indist", "cells", "metric"),
        Rule("inferred", "inferred", "worst"),
        Rule("inferred-mean", "inferred", "mean"),
        Rule("worst-class", "classes", "worst"),
        Rule("accuracy", "classes", "metric"),
        Rule("last", "classes", "step"),
    )
}


@dataclass(frozen=True, eq=False)
class Judge:
    """A rule on one split."""

    rule: Rule
    groups: np.ndarray
    """Each row's, from 0. A row with -1 lies in none."""
    weights: np.ndarray
    """Each group's share in a mean."""

    def draw(self, images: int, seed: int) -> np.ndarray:
        """About so many rows, shared out by the groups' weights. A larger draw holds every smaller one."""
        shuffled = np.random.default_rng(seed).permutation(len(self.groups))
        groups = self.groups[shuffled]
        caps = images * np.maximum([*self.weights, 0], _LEAST_SHARE)  # The last is for the rows in no group.
        return np.sort(shuffled[pd.Series(groups).groupby(groups).cumcount().to_numpy() < caps[groups]])

    def candidate(self, hits: np.ndarray, step: int = 0, rows: np.ndarray | None = None) -> Candidate:
        """From whether each of `rows`, by default every row, got its class."""
        if self.rule.score == "step":
            return Candidate(step, step=step)
        groups = self.groups if rows is None else self.groups[rows]
        sizes, correct = (np.bincount(groups + 1, w, len(self.weights) + 1)[1:] for w in (None, hits))
        accuracy = 100 * correct / np.maximum(sizes, 1)
        if self.rule.score == "worst":
            return Candidate.by_worst_cell(accuracy, sizes, step)
        return Candidate(round(float(accuracy @ self.weights), 11), step=step)


@dataclass(frozen=True)
class Selection:
    """How a run chose its weights."""

    rule: str
    reads_bias_labels: bool
    chosen: Candidate
    """Their score by that rule, on all of validation."""


def _numbered(groups: np.ndarray, val: Split) -> np.ndarray:
    groups = np.asarray(groups)
    if groups.shape != (len(val),) or groups.dtype.kind not in "biu" or (groups < 0).all():
        raise UserError(
            f"`inferred_groups` must give a whole number for each of the {len(val):,} validation images, not "
            f"{groups.dtype} of shape {groups.shape}. A negative one means no group, but not all may be."
        )
    numbers = np.full(len(val), -1)
    numbers[groups >= 0] = np.unique(groups[groups >= 0], return_inverse=True)[1]
    return numbers
