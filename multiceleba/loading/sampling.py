"""The order in which items are drawn."""

from collections.abc import Iterator

import numpy as np
from torch.utils.data import DistributedSampler

from multiceleba.benchmark.benchmark import Split
from multiceleba.loading import ranks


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


class EpochSampler(DistributedSampler[int]):
    """A new seeded order on each pass. Set `epoch` to resume at another pass.

    Ordinary sampling of a partial benchmark draws the cells in the full one's proportions.

    Under `torch.distributed`, the ranks take the draws in turn. Lightning sees from the base class that it
    must not shard them again. The base's `__init__` is not called: it needs the process group at once.
    """

    def __init__(
        self, split: Split, balanced: bool, seed: int, shuffle: bool | None = None, shard: bool = True
    ) -> None:
        is_train = split.name == "train"
        ordinary = split.frequency if is_train else np.ones(len(split))
        self._weights = balancing_weights(split.strata, ordinary) if balanced else ordinary
        self._balanced, self._shard = balanced, shard
        self.shuffle = balanced or (is_train if shuffle is None else shuffle)
        self._is_for_training = balanced or (is_train and self.shuffle)
        self.seed, self.epoch = seed, 0

    def __len__(self) -> int:
        return len(self._own_places())

    def __iter__(self) -> Iterator[int]:
        # A generator, because a DataLoader may ask for an iterator that it never uses.
        rng = np.random.default_rng([self.seed, self.epoch])
        self.epoch += 1
        count = len(self._weights)
        draws = draw_epoch(self._weights, rng, self._balanced) if self.shuffle else np.arange(count)
        yield from draws.take(self._own_places(), mode="wrap").tolist()

    def _own_places(self) -> range:
        """Ranks that train wait for each other at every step, so a short shard gets one more draw."""
        rank, world_size = (ranks.rank(), ranks.world_size()) if self._shard else (0, 1)
        count = len(self._weights)
        return range(rank, count + -count % world_size * self._is_for_training, world_size)
