"""The order in which items are drawn."""

from collections.abc import Iterator

import numpy as np

from multiceleba.benchmark.benchmark import Split


def balancing_weights(labels: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Weights that make every label equally likely, and keep `frequency`'s proportions within one."""
    return frequency / np.bincount(labels, weights=frequency)[labels]


def draw_epoch(weights: np.ndarray, rng: np.random.Generator, replace: bool) -> np.ndarray:
    """As many rows as have any weight, each as likely as its weight.

    Without `replace`, equal weights give a shuffle. Unequal ones give each row the whole part of its
    expected count, and the fraction by chance: as close to one pass over the data as they allow.
    """
    size = np.count_nonzero(weights)
    if replace:
        return rng.choice(len(weights), size, p=weights / weights.sum())
    order = rng.permutation(np.flatnonzero(weights))
    edges = np.cumsum(weights[order] / weights.max())
    points = (np.arange(size) + rng.uniform(0.001, 0.999)) * (edges[-1] / size)
    return rng.permutation(order[np.searchsorted(edges, points)])


class EpochSampler:
    """A new seeded order on each pass. Set `epoch` to resume at another pass.

    Ordinary sampling of a partial benchmark draws the cells in the full one's proportions.
    """

    def __init__(self, split: Split, balanced: bool, seed: int) -> None:
        ordinary = split.frequency if split.name == "train" else np.ones(len(split))
        self._weights = balancing_weights(split.cells, ordinary) if balanced else ordinary
        self._balanced = balanced
        self._seed = seed
        self.epoch = 0

    def __len__(self) -> int:
        return len(self._weights)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self._seed, self.epoch])
        self.epoch += 1
        return iter(draw_epoch(self._weights, rng, replace=self._balanced).tolist())
