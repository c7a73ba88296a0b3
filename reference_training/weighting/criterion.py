"""What the losses for a user's own loop share."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.loading import ranks
from multiceleba.loading.dataset import MultiCelebA
from multiceleba.loading.meta import Meta
from reference_training.weighting.calls import Inputs, Part, run, split

PartLoss = Callable[[Tensor, slice], Tensor]
"""From the logits of some rows of a batch to what they add to its loss."""


class Criterion(nn.Module):
    """A loss whose state is in buffers: move it with `.to(device)`, and save it with `state_dict()`.

    In training, every process must call it, and the average of their gradients is the whole batch's.
    In evaluation mode or under `no_grad`, it changes nothing and involves no other process.
    """

    meta_field: ClassVar[str] = "cell"
    """What it takes from a `Meta`."""
    not_saved = ("_before_step",)
    _before_step: dict[str, Any] | None = None

    def micro_batches(
        self, model: nn.Module, inputs: Inputs, targets: Tensor, groups: Meta | Tensor, size: int
    ) -> Iterator[Tensor]:
        """Run the model on `size` images at a time, and yield losses that add up to the whole batch's.

        Backpropagate each as it comes, without dividing it.
        """
        parts = split(inputs, len(targets), size)
        loss_of = self._begin(model, parts, targets, self._numbers(groups, targets))
        for part in parts:
            # DistributedDataParallel then averages once, even if the processes' numbers of parts differ.
            with nullcontext() if part is parts[-1] else getattr(model, "no_sync", nullcontext)():
                yield loss_of(run(model, part.inputs), part.rows)

    def undo_if_overflowed(self, model: nn.Module) -> None:
        """Call it before each `scaler.step`. If that is going to skip the step, the loss forgets it too."""
        finite = torch.stack([p.grad.isfinite().all() for p in model.parameters() if p.grad is not None])
        if ranks.summed((~finite).sum()) and self._before_step is not None:
            self.load_state_dict(self._before_step)
        self._before_step = None

    def _begin(self, model: nn.Module, parts: list[Part], targets: Tensor, groups: Tensor) -> PartLoss:
        """Do what takes the whole batch."""
        raise NotImplementedError

    @property
    def _is_learning(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def _allow_undo(self) -> None:
        """Call it before the state moves."""
        if self._before_step is None:
            self._before_step = copy.deepcopy(self.state_dict())

    def _numbers(self, groups: Meta | Tensor, targets: Tensor) -> Tensor:
        """Each image's group."""
        return self._labels(groups, (len(targets),), targets.device)

    def _labels(self, given: Meta | Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
        labels = getattr(given, self.meta_field, given)
        if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.shape != shape:
            raise UserError(
                f"After the targets, this {type(self).__name__} needs a tensor of integers in the shape "
                f"{shape}. If it was made by `from_dataset`, pass `meta` or `meta.{self.meta_field}`."
            )
        return labels.to(device, torch.int64)


def training_split(train: MultiCelebA) -> Split:
    """Its `frequency` gives the sizes that ordinary sampling follows, on a partial benchmark too."""
    if train.split != "train":
        raise UserError(f'A loss is made from the training split, not from {train.split}. Use split="train".')
    return train._split


def checked_counts(counts: ArrayLike, ndim: int, wanted: str) -> np.ndarray:
    """As floats on the host."""
    if isinstance(counts, MultiCelebA):  # NumPy would read all its images.
        raise UserError("To make a loss from a data set, use its class's `from_dataset(train)`.")
    try:
        array = np.array(counts.tolist() if isinstance(counts, Tensor) else counts, float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != ndim or not array.any() or not (np.isfinite(array) & (array >= 0)).all():
        raise UserError(f"Give {wanted}, with none negative and not all zero.")
    return array
