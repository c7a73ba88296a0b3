"""A split as a method sees it: images, classes, and bias labels only if it says that it uses them."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.record import Attribute
from multiceleba.loading.ranks import rank, whole_batch, world_size
from multiceleba.loading.sampling import balancing_weights, draw_epoch
from multiceleba.loading.source import to_device
from reference_training.data.inputs import Inputs
from reference_training.networks.classifier import Classifier
from reference_training.networks.folding import can_fold, folded

_FOLDED_BATCH_PIXELS = 64 * 112**2  # As fast as larger batches, in a part of their memory.

Sampler = Callable[[np.random.Generator], Iterator[np.ndarray]]
"""From a random generator to an endless stream of batches of rows."""
GroupBy = Literal["pattern", "cell", "bias", "class-bias"]
"""By G/C pattern, by the benchmark's cells, by bias values, or by class and bias values."""


@dataclass(frozen=True)
class Batch:
    """What a method gets in each training step."""

    images: torch.Tensor
    """Normalised, and on the device. With cached features, these are the features."""
    targets: torch.Tensor
    """Each image's class."""
    rows: torch.Tensor
    """Each image's position in the training split."""
    step: int
    """Counted from 0 in each stage."""

    def head(self, count: int) -> Batch:
        """Its first `count` images."""
        return Batch(self.images[:count], self.targets[:count], self.rows[:count], self.step)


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
        return np.split(np.argsort(self.labels, kind="stable"), np.bincount(self.labels).cumsum()[:-1])

    def cut_to_smallest(self, rng: np.random.Generator, among: np.ndarray | None = None) -> np.ndarray:
        """The rows of an equal random draw from every group, as large as the smallest allows."""
        members = [rows if among is None else rows[among[rows]] for rows in self.members()]
        smallest = min(len(rows) for rows in members if len(rows))
        return np.concatenate([rng.permutation(rows)[:smallest] for rows in members])


class Examples:
    def __init__(
        self,
        split: Split,
        inputs: Inputs,
        batch_size: int,
        with_bias_labels: bool,
        shared: bool = False,
        compiled: bool = False,
    ) -> None:
        """If `shared`, the ranks split the work of `outputs`, which all of them must then call."""
        self.num_classes = split.grouping.num_classes
        self._inputs = inputs
        self.size = inputs.size
        self.classes = split.targets
        self.targets = torch.tensor(split.targets, device=inputs.device)
        """`classes`, on the device."""
        self._frequency = split.frequency
        self._labelled = split if with_bias_labels else None
        self._batch_size = batch_size
        self._rank, self._ranks = (rank(), world_size()) if shared else (0, 1)
        self._is_flexible = inputs.device.type == "cpu" and self._ranks == 1 and not compiled

    def __len__(self) -> int:
        return len(self.classes)

    def relabelled(self, split: Split) -> Examples:
        """The same images, as likely to be drawn as before, with the bias labels of `split`."""
        examples = copy.copy(self)
        examples._labelled = None if self._labelled is None else split
        return examples

    @property
    def frequency(self) -> np.ndarray:
        """How many of the full benchmark's images each row stands for. It is only for weighting rows."""
        return self._frequency

    @property
    def bias_values(self) -> np.ndarray:
        return self._split.bias_values

    @property
    def biases(self) -> tuple[Attribute, ...]:
        return self._split.grouping.biases

    def groups(self, by: GroupBy) -> Groups:
        """A split that is not trained on may have unknown labels. Such rows get groups of their own."""
        split = self._split
        keys = {
            "pattern": split.group_ids[:, None],
            "cell": split.strata[:, None],
            "bias": split.bias_values,
            "class-bias": np.column_stack([split.targets, split.bias_values]),
        }[by]
        return self._grouped(keys, lambda row: _group_name(split, row, by))

    @property
    def num_cells(self) -> int:
        return self._split.grouping.num_cells

    def cells_of(self, classes: np.ndarray, bias_values: np.ndarray) -> np.ndarray:
        """For guessed labels. Combinations that the benchmark lacks are numbered from `num_cells` on."""
        table = pd.DataFrame(bias_values, columns=[bias.column for bias in self.biases]).assign(
            target=classes
        )
        cells = self._split.grouping.cells_of(table)
        unknown = cells < 0
        cells[unknown] = self.num_cells + table[unknown].groupby(list(table)).ngroup()
        return cells

    def inferred_groups(self, keys: np.ndarray, name: str) -> Groups:
        """A group for each distinct row of `keys`, whose numbers fill the braces in `name`."""
        return self._grouped(keys, lambda row: name.format(*keys[row]))

    def ordinary(self, copies: np.ndarray | None = None, batch_size: int | None = None) -> Sampler:
        """Shuffled passes over the data, in which each row occurs `copies` times as often as it would."""
        weights = self._frequency if copies is None else self._frequency * copies
        return stream(weights, batch_size or self._batch_size)

    def balanced(self, labels: np.ndarray, batch_size: int | None = None) -> Sampler:
        """Draws with replacement, every label equally likely."""
        weights = balancing_weights(labels, self._frequency)
        return stream(weights, batch_size or self._batch_size, replace=True)

    def on_device(self, rows: np.ndarray) -> torch.Tensor:
        return to_device(rows, self.targets.device)

    def batch(self, rows: np.ndarray, step: int) -> Batch:
        on_device = self.on_device(rows)
        return Batch(self._inputs.fetch(rows, train=True), self.targets[on_device], on_device, step)

    def outputs(
        self, model: Classifier, features: bool = False, rows: np.ndarray | None = None, progress: str = ""
    ) -> torch.Tensor:
        """Logits or pooled features, by default of every row, in evaluation mode and without augmentation.

        With `progress`, a long pass shows a bar of that name.
        """
        rows = np.arange(len(self)) if rows is None else rows
        was_training = model.training
        if self._is_flexible:
            batches, network = self._loose_batches(rows, model)
        else:
            # The last batch is filled up from the start, since compiled code knows only one shape.
            size = min(self._batch_size // self._ranks, len(rows))
            shape = self._ranks, math.ceil(len(rows) / (self._ranks * size)), size
            batches, network = list(np.resize(rows, shape)[self._rank]), model
        apply = network.eval().features if features else network.eval()
        if progress and not self._rank:
            batches = tqdm(batches, progress, leave=False, delay=2, disable=None)  # type: ignore[assignment]
        with torch.no_grad():
            outputs = torch.cat([apply(self._inputs.fetch(batch)) for batch in batches])
        model.train(was_training)
        return (whole_batch(outputs) if self._ranks > 1 else outputs)[: len(rows)]

    def _loose_batches(self, rows: np.ndarray, model: Classifier) -> tuple[list[np.ndarray], Classifier]:
        size = self._batch_size
        if can_fold(model):
            model, size = folded(model), max(1, _FOLDED_BATCH_PIXELS // self.size**2)
        return np.array_split(rows, math.ceil(len(rows) / size)), model

    def _grouped(self, keys: np.ndarray, name_of_row: Callable[[int], str]) -> Groups:
        _, examples, labels = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        labels = labels.ravel()
        sizes = np.bincount(labels, weights=self._frequency)
        names = list(map(name_of_row, examples.tolist()))
        return Groups(names, labels, sizes, torch.tensor(labels, device=self.targets.device))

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


def end_to_end(*samplers: Sampler) -> Sampler:
    """Independent batches, joined into one."""
    return lambda rng: map(np.concatenate, zip(*(sampler(rng) for sampler in samplers), strict=True))


def _group_name(split: Split, row: int, by: GroupBy) -> str:
    grouping = split.grouping
    labels = zip(grouping.biases, split.bias_values[row], strict=True)
    values = ["unknown" if value == UNKNOWN else bias.values[value] for bias, value in labels]
    pattern = "unknown" if split.cells[row] == UNKNOWN else grouping.group_names[split.group_ids[row]]
    target = grouping.target.values[split.targets[row]]
    cell = [pattern, target] if grouping.combinations is None else [pattern, target, *values]
    words = {"pattern": [pattern], "cell": cell, "bias": values, "class-bias": [target, *values]}
    return ", ".join(words[by])
