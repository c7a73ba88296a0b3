"""A split as a method sees it: images, classes, and bias labels only if it says that it uses them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from multiceleba.benchmark.table import Split
from multiceleba.errors import UserError
from multiceleba.loading.loader import to_device
from multiceleba.loading.sampling import balancing_weights, draw_epoch
from reference_training.config import Config
from reference_training.feed import Feed
from reference_training.hardware import Hardware
from reference_training.models import Classifier

Sampler = Callable[[np.random.Generator], Iterator[np.ndarray]]
"""From a random generator to an endless stream of batches of rows."""
GroupBy = Literal["pattern", "cell", "bias", "class-bias"]
"""By G/C pattern, by pattern and class, by bias values, or by class and bias values."""


@dataclass(frozen=True)
class Batch:
    images: torch.Tensor
    targets: torch.Tensor
    rows: torch.Tensor
    """Each image's position in the training split."""
    step: int
    """Counted from 0 in each stage."""


@dataclass(frozen=True)
class Groups:
    """The groups that have images, numbered from 0."""

    names: list[str]
    labels: np.ndarray
    """Each row's group."""
    sizes: np.ndarray
    """On a partial benchmark these are the full one's, as ordinary sampling draws them."""
    on_device: torch.Tensor

    def __len__(self) -> int:
        return len(self.names)

    def of(self, batch: Batch) -> torch.Tensor:
        return self.on_device[batch.rows]

    def members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.labels == group) for group in range(len(self))]

    def cut_to_smallest(self, rng: np.random.Generator, among: np.ndarray | None = None) -> np.ndarray:
        """The rows of an equal random draw from every group, as large as the smallest allows."""
        members = [rows if among is None else rows[among[rows]] for rows in self.members()]
        smallest = min(len(rows) for rows in members if len(rows))
        return np.concatenate([rng.permutation(rows)[:smallest] for rows in members])


class Examples:
    def __init__(self, split: Split, config: Config, hardware: Hardware, with_bias_labels: bool) -> None:
        self.num_classes = split.grouping.num_classes
        self.size = config.resolution or split.benchmark.record.preprocessing.size
        self.classes = split.targets
        self.targets = torch.tensor(split.targets, device=hardware.device)
        """`classes`, on the device."""
        self._feed = Feed(split, self.size, hardware)
        self._frequency = split.frequency
        self._labelled = split if with_bias_labels else None
        self._config = config

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def bias_values(self) -> np.ndarray:
        return self._split.bias_values

    def groups(self, by: GroupBy) -> Groups:
        split = self._split
        keys = {
            "pattern": split.groups[:, None],
            "cell": split.cells[:, None],
            "bias": split.bias_values,
            "class-bias": np.column_stack([split.targets, split.bias_values]),
        }[by]
        _, examples, labels = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        names = [_group_name(split, row, by) for row in examples]
        sizes = np.bincount(labels.ravel(), weights=self._frequency)
        return Groups(names, labels.ravel(), sizes, torch.tensor(labels.ravel(), device=self.targets.device))

    def ordinary(self, copies: np.ndarray | None = None, batch_size: int | None = None) -> Sampler:
        """Shuffled passes over the data, in which each row occurs `copies` times as often as it would."""
        weights = self._frequency if copies is None else self._frequency * copies
        return stream(weights, batch_size or self._config.batch_size)

    def balanced(self, labels: np.ndarray) -> Sampler:
        """Draws with replacement, every label equally likely."""
        return stream(balancing_weights(labels, self._frequency), self._config.batch_size, replace=True)

    def batch(self, rows: np.ndarray, step: int) -> Batch:
        on_device = to_device(rows, self.targets.device)
        images = self._feed.images(rows, self._config.flip, self._config.shift)
        return Batch(images, self.targets[on_device], on_device, step)

    def outputs(self, model: Classifier, features: bool = False) -> torch.Tensor:
        """Every row's logits or pooled features, in evaluation mode and without augmentation."""
        was_training, size = model.training, min(self._config.batch_size, len(self))
        apply = model.eval().features if features else model.eval()
        # The last batch is filled up from the start, since compiled code knows only one shape.
        batches = np.resize(np.arange(len(self)), (math.ceil(len(self) / size), size))
        with torch.no_grad():
            outputs = torch.cat([apply(self._feed.images(rows)) for rows in batches])
        model.train(was_training)
        return outputs[: len(self)]

    @property
    def _split(self) -> Split:
        if self._labelled is None:
            raise UserError("This method asked for bias labels. Declare that with `uses_bias_labels = True`.")
        return self._labelled


def stream(weights: np.ndarray, batch_size: int, replace: bool = False) -> Sampler:
    """Epoch after epoch of `draw_epoch`, cut into full batches so that shapes never change."""

    def batches(rng: np.random.Generator) -> Iterator[np.ndarray]:
        waiting = np.empty(0, dtype=np.int64)
        while True:
            while len(waiting) < batch_size:
                waiting = np.concatenate([waiting, draw_epoch(weights, rng, replace)])
            batch, waiting = waiting[:batch_size], waiting[batch_size:]
            yield batch

    return batches


def _group_name(split: Split, row: int, by: GroupBy) -> str:
    grouping = split.grouping
    values = [bias.values[value] for bias, value in zip(grouping.biases, split.bias_values[row], strict=True)]
    pattern, target = grouping.groups[split.groups[row]], grouping.target.values[split.targets[row]]
    words = {"pattern": [pattern], "cell": [pattern, target], "bias": values, "class-bias": [target, *values]}
    return ", ".join(words[by])
