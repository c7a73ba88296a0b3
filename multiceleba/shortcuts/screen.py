"""The label screen (the paper's A.2.2): which attributes qualify as biases of a training set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN, Grouping
from multiceleba.benchmark.guiding import value_counts
from multiceleba.benchmark.record import Attribute
from multiceleba.benchmark.splits import SPLITS


@dataclass(frozen=True)
class Screened:
    """One attribute's result. Shares are in percent, of the images in `judged_on` that have a label."""

    name: str
    original_name: str
    chosen: bool
    """Whether it is one of the biases in use. It is then judged against those named before it."""
    majorities_differ: bool
    guiding_share: list[float]
    """For each class."""
    closest_bias: str | None
    agreement: float | None
    """How often it equals, or is the opposite of, the closest bias."""
    smallest_cell: dict[str, int]
    """In each split, once it is added to the biases."""
    judged_on: tuple[str, ...]
    """The training split, unless that has too few of its labels."""

    @property
    def rejection(self) -> str | None:
        if not self.judged_on:
            return "has no labels"
        if not self.majorities_differ:
            return "same majority in every class"
        if self.agreement == 100:
            return f"repeats {self.closest_bias}"
        return "leaves a test cell empty" if self.smallest_cell["test"] == 0 else None


def screen(split: Split) -> list[Screened]:
    """The biases in use, then the other attributes: those that qualify first, the most guiding first.

    A partial benchmark is judged on the full one's labels.
    """
    benchmark, chosen = split.benchmark, split.grouping.biases
    rows = {name: benchmark.full_rows(name) for name in SPLITS}
    target = benchmark.record.target
    biases = [
        _judge(bias, chosen[:position], target, rows, chosen=True) for position, bias in enumerate(chosen)
    ]
    others = [
        _judge(a, chosen, target, rows, chosen=False) for a in benchmark.record.attributes if a not in chosen
    ]
    return biases + sorted(
        others, key=lambda s: (bool(s.rejection), not s.majorities_differ, -sum(s.guiding_share))
    )


def _judge(
    attribute: Attribute,
    earlier: tuple[Attribute, ...],
    target: Attribute,
    rows: dict[str, pd.DataFrame],
    chosen: bool,
) -> Screened:
    columns = ["target", *(label.column for label in (*earlier, attribute))]
    judged = pd.concat([rows[name][columns] for name in attribute.guiding_from or ["train"]])
    counts = value_counts(judged, target, attribute)
    guided = counts[np.arange(len(counts)), attribute.guiding]
    is_majority = counts == counts.max(axis=1, keepdims=True)
    agreements = {bias.name: share for bias in earlier if (share := _agreement(judged, attribute, bias))}
    closest = max(agreements, key=agreements.__getitem__, default=None)
    grouping = Grouping(target, (*earlier, attribute))
    return Screened(
        name=attribute.name,
        original_name=attribute.original_name,
        chosen=chosen,
        majorities_differ=not is_majority.all(axis=0).any(),
        guiding_share=(100 * guided / np.maximum(counts.sum(axis=1), 1)).tolist(),
        closest_bias=closest,
        agreement=None if closest is None else agreements[closest],
        smallest_cell={name: int(grouping.cell_sizes(part).min()) for name, part in rows.items()},
        judged_on=attribute.guiding_from,
    )


def _agreement(table: pd.DataFrame, first: Attribute, second: Attribute) -> float:
    """The share of images with both labels on which the two agree, under the best renaming. Else 0."""
    both = table[[first.column, second.column]].to_numpy()
    ours, theirs = both[(both != UNKNOWN).all(axis=1)].T
    if not len(ours):
        return 0.0
    if len(first.values) == len(second.values) == 2:
        equal = int((ours == theirs).sum())
        return 100 * max(equal, len(ours) - equal) / len(ours)
    pairs = pd.crosstab(ours, theirs).to_numpy()
    return 100 * int(min(pairs.max(axis=0).sum(), pairs.max(axis=1).sum())) / len(ours)
