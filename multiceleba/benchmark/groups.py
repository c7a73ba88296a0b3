"""Groups and cells, for any number of classes and biases."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from multiceleba.benchmark.record import Attribute


@dataclass(frozen=True, eq=False)
class Grouping:
    """A group is one G (guiding) or C (conflicting) per bias. A cell is a class with a value of each bias.

    Groups are numbered in the order GG, GC, CG, CC. Unless it is `by_value`, a bias's conflicting values are
    pooled, and `cell = group * classes + class`. That loses nothing if each bias has two values. Without
    biases there is one group, and a cell is a class.
    """

    target: Attribute
    biases: tuple[Attribute, ...]
    combinations: pd.MultiIndex | None = None
    """For cells by value: each one's pooled cell, then its value of each bias."""

    def by_value(self, table: pd.DataFrame) -> "Grouping":
        """With a cell for each combination in `table`. All that could occur might be far too many."""
        if all(len(bias.values) == 2 for bias in self.biases):
            return self
        return replace(self, combinations=self._combinations_of(table).unique().sort_values())

    @cached_property
    def pooled(self) -> "Grouping":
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

    def cell_sizes(self, table: pd.DataFrame) -> np.ndarray:
        return np.bincount(self.cells_of(table), minlength=self.num_cells)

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
        return groups * self.num_classes + targets

    def _combinations_of(self, table: pd.DataFrame) -> pd.MultiIndex:
        values = (table[bias.column].to_numpy(dtype=np.int64) for bias in self.biases)
        return pd.MultiIndex.from_arrays([self._pooled_cells_of(table), *values])


def value_counts(table: pd.DataFrame, target: Attribute, attribute: Attribute) -> np.ndarray:
    """How many rows each class (rows) has with each of the attribute's values (columns)."""
    shape = (len(target.values), len(attribute.values))
    pairs = np.ravel_multi_index((table["target"].to_numpy(), table[attribute.column].to_numpy()), shape)
    return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)


def guiding_values(counts: np.ndarray) -> tuple[int, ...]:
    """Each class's majority value, from `value_counts`.

    With two classes and two values, class 1 takes the value that is more common in it than in class 0.
    That is the same rule where the majorities differ, and still tells the classes apart where they do not.
    """
    if counts.shape == (2, 2):
        more_ones = int(counts[1, 1] * counts[0].sum() > counts[0, 1] * counts[1].sum())
        return 1 - more_ones, more_ones
    return tuple(counts.argmax(axis=1).tolist())
