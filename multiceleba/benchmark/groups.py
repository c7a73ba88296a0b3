"""Groups and cells, for any number of classes and biases."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from multiceleba.benchmark.record import Attribute


@dataclass(frozen=True)
class Grouping:
    """A group is one G (guiding) or C (conflicting) per bias. A cell is one class within a group.

    Groups are numbered in the order GG, GC, CG, CC, and `cell = group * classes + class`. Without biases
    there is one group, and a cell is a class.
    """

    target: Attribute
    biases: tuple[Attribute, ...]

    @property
    def bias_names(self) -> tuple[str, ...]:
        return tuple(bias.name for bias in self.biases)

    @property
    def groups(self) -> list[str]:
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
        return self.num_classes << len(self.biases)

    @property
    def conflicts(self) -> np.ndarray:
        """Whether each group (rows) conflicts with each bias (columns)."""
        return np.array(list(product((False, True), repeat=len(self.biases))), dtype=bool)

    def cells_of(self, table: pd.DataFrame) -> np.ndarray:
        targets = table["target"].to_numpy(dtype=np.int64)
        groups = np.zeros_like(targets)
        for bias in self.biases:
            groups = 2 * groups + (table[bias.column].to_numpy() != np.array(bias.guiding)[targets])
        return groups * self.num_classes + targets

    def cell_sizes(self, table: pd.DataFrame) -> np.ndarray:
        return np.bincount(self.cells_of(table), minlength=self.num_cells)

    def group_of(self, cell: int) -> str:
        return self.groups[cell // self.num_classes]

    def meaning(self, cell: int) -> str:
        """Such as "high cheekbones, female, old"."""
        target = cell % self.num_classes
        words = [self.target.values[target]]
        for bias, letter in zip(self.biases, self.group_of(cell), strict=False):
            guiding = bias.guiding[target]
            if letter == "G":
                words.append(bias.values[guiding])
            else:
                words.append(
                    bias.values[1 - guiding] if len(bias.values) == 2 else f"not {bias.values[guiding]}"
                )
        return ", ".join(words)

    def describe(self, cell: int) -> str:
        return f"{self.group_of(cell)} ({self.meaning(cell)})"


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
