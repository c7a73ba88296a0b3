"""Groups and cells, for any number of classes and biases."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from multiceleba.benchmark.record import Attribute

UNKNOWN = -1
"""A bias label that is not known, and the group and the cell of a row that has one."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """A group is one G (guiding) or C (conflicting) per bias. A cell is a class with a value of each bias.

    Groups are numbered in the order GG, GC, CG, CC. Unless it is `by_value`, a bias's conflicting values are
    pooled, and `cell = group * classes + class`. That loses nothing if each bias has two values. Without
    biases there is one group, and a cell is a class. A row with an `UNKNOWN` label is in none.
    """

    target: Attribute
    biases: tuple[Attribute, ...]
    combinations: pd.MultiIndex | None = None
    """For cells by value: each one's pooled cell, then its value of each bias."""

    def by_value(self, table: pd.DataFrame) -> Grouping:
        """With a cell for each combination in `table`. All that could occur might be far too many."""
        if all(len(bias.values) == 2 for bias in self.biases):
            return self
        labelled = table.loc[self._is_labelled(table), ["target", *(bias.column for bias in self.biases)]]
        return replace(self, combinations=self._combinations_of(labelled).unique().sort_values())

    @cached_property
    def pooled(self) -> Grouping:
        """With one cell for each class within a group."""
        return replace(self, combinations=None)

    @property
    def bias_names(self) -> tuple[str, ...]:
        return tuple(bias.name for bias in self.biases)

    @cached_property
    def group_names(self) -> list[str]:
        return ["".join(letters) or "all" for letters in product("GC", repeat=len(self.biases))]

    @property
    def mean_metric(self) -> str:
        """What the mean over all cells is called. Without biases it only balances the classes."""
        return "unbiased" if self.biases else "balanced"

    @property
    def num_classes(self) -> int:
        return len(self.target.values)

    @property
    def num_cells(self) -> int:
        return len(self.pooled_cells)

    @cached_property
    def pooled_cells(self) -> np.ndarray:
        """The pooled cell that each cell lies in."""
        if self.combinations is None:
            return np.arange(self.num_classes << len(self.biases))
        return self.combinations.get_level_values(0).to_numpy()

    @cached_property
    def cell_groups(self) -> np.ndarray:
        return self.pooled_cells // self.num_classes

    @cached_property
    def cell_classes(self) -> np.ndarray:
        return self.pooled_cells % self.num_classes

    @property
    def conflicts(self) -> np.ndarray:
        """Whether each group (rows) conflicts with each bias (columns)."""
        return np.array(list(product((False, True), repeat=len(self.biases))), dtype=bool)

    def cells_of(self, table: pd.DataFrame) -> np.ndarray:
        if self.combinations is None:
            return self._pooled_cells_of(table)
        return self.combinations.get_indexer(self._combinations_of(table))

    def groups_of(self, cells: np.ndarray) -> np.ndarray:
        return np.append(self.cell_groups, UNKNOWN)[cells]

    def strata_of(self, table: pd.DataFrame) -> np.ndarray:
        """For draws, which need every row: the cells, and after them each class's rows that have none."""
        cells = self.cells_of(table)
        return np.where(cells == UNKNOWN, self.num_cells + table["target"].to_numpy(dtype=np.int64), cells)

    def totals(self, cells: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """How many of the rows are in each cell, or the sum of their weights."""
        return np.bincount(cells - UNKNOWN, weights, self.num_cells + 1)[1:]

    def cell_sizes(self, table: pd.DataFrame) -> np.ndarray:
        return self.totals(self.cells_of(table))

    @property
    def num_absent(self) -> int:
        """How many combinations of a class and bias values have no cell, because they occur nowhere."""
        possible = math.prod(len(label.values) for label in (self.target, *self.biases))
        return 0 if self.combinations is None else possible - self.num_cells

    def absent(self) -> Iterator[str]:
        """Their meanings. There may be too many to list."""
        if self.combinations is None:
            return
        present = {(pooled % self.num_classes, *values) for pooled, *values in self.combinations}
        labels = (self.target, *self.biases)
        for codes in product(*(range(len(label.values)) for label in labels)):
            if codes not in present:
                yield ", ".join(label.values[code] for label, code in zip(labels, codes, strict=True))

    def group_of(self, cell: int) -> str:
        return self.group_names[self.cell_groups[cell]]

    def meaning(self, cell: int) -> str:
        """Such as "high cheekbones, female, old"."""
        target = self.cell_classes[cell]
        words = [self.target.values[target]]
        for position, (bias, letter) in enumerate(zip(self.biases, self.group_of(cell), strict=False), 1):
            guiding = bias.guiding[target]
            if letter == "G":
                words.append(bias.values[guiding])
            elif len(bias.values) == 2:
                words.append(bias.values[1 - guiding])
            elif self.combinations is None:
                words.append(f"not {bias.values[guiding]}")
            else:
                words.append(bias.values[self.combinations.to_numpy()[cell][position]])
        return ", ".join(words)

    def describe(self, cell: int) -> str:
        return f"{self.group_of(cell)} ({self.meaning(cell)})"

    def _pooled_cells_of(self, table: pd.DataFrame) -> np.ndarray:
        targets = table["target"].to_numpy(dtype=np.int64)
        groups = np.zeros_like(targets)
        for bias in self.biases:
            groups = 2 * groups + (table[bias.column].to_numpy() != np.array(bias.guiding)[targets])
        return np.where(self._is_labelled(table), groups * self.num_classes + targets, UNKNOWN)

    def _is_labelled(self, table: pd.DataFrame) -> np.ndarray:
        return (table[[bias.column for bias in self.biases]].to_numpy() != UNKNOWN).all(axis=1)

    def _combinations_of(self, table: pd.DataFrame) -> pd.MultiIndex:
        values = (table[bias.column].to_numpy(dtype=np.int64) for bias in self.biases)
        return pd.MultiIndex.from_arrays([self._pooled_cells_of(table), *values])
