"""What the losses for a user's own loop share."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, ClassVar, Self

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
    takes_soft_targets: ClassVar[bool] = False
    not_saved = ("_before_step", "_images_to_check")
    _before_step: dict[str, Any] | None = None
    _images_to_check = 64
    """Reading labels waits for the device, so only the first batches' are checked."""
    _cell_classes: list[int] | None = None
    """If its groups are a benchmark's cells."""

    def micro_batches(
        self, model: nn.Module, inputs: Inputs, targets: Tensor, groups: Meta | Tensor, size: int
    ) -> Iterator[Tensor]:
        """Run the model on `size` images at a time, and yield losses that add up to the whole batch's.

        Backpropagate each as it comes, without dividing it.
        """
        self._check_call(model, inputs)
        numbers = self._checked_numbers(groups, targets)
        parts = split(inputs, len(targets), size)
        loss_of = self._begin(model, parts, targets, numbers)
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
    def _num_groups(self) -> int:
        raise NotImplementedError

    @property
    def _is_learning(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def _allow_undo(self) -> None:
        """Call it before the state moves."""
        if self._before_step is None:
            self._before_step = copy.deepcopy(self.state_dict())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Casts to half precision pass the state by, since its small steps would be rounded away."""

        def unrounded(state: Tensor) -> Tensor:
            changed = fn(state)
            return changed if changed.element_size() >= 4 else state.to(changed.device)

        return super()._apply(unrounded, recurse)

    def _check_call(self, model: nn.Module, inputs: Inputs) -> None:
        if not isinstance(model, nn.Module):
            raise UserError(
                f"This {type(self).__name__} runs the model itself, and needs it as an `nn.Module`, not as "
                f"a {type(model).__name__}. Put any further steps in a module's `forward`."
            )
        if not isinstance(inputs, Tensor | Mapping):
            raise UserError(
                f"The model's inputs are a {type(inputs).__name__}. Pass one tensor, or a dict of its "
                "keyword arguments."
            )

    def _checked_numbers(self, groups: Meta | Tensor, targets: Tensor) -> Tensor:
        is_hard = isinstance(targets, Tensor) and targets.dtype == torch.int64 and targets.ndim == 1
        is_soft = isinstance(targets, Tensor) and targets.is_floating_point() and targets.ndim == 2
        if not (is_hard or (is_soft and self.takes_soft_targets)):
            raise UserError(
                f"This {type(self).__name__} needs the targets as an int64 tensor with one class number for "
                "each image. Use `targets.long()`, or `targets.argmax(1)` if they are one-hot."
            )
        numbers = self._numbers(groups, targets)
        if self._images_to_check > 0:
            self._check_values(numbers.tolist(), targets)
            self._images_to_check -= len(numbers)
        return numbers

    def _check_values(self, numbers: list[int], targets: Tensor) -> None:
        if outside := [number for number in numbers if not 0 <= number < self._num_groups]:
            raise UserError(
                f"This {type(self).__name__} has the groups 0 to {self._num_groups - 1}, and was given "
                f"{outside[0]}. Number them from 0. {self._cure}"
            )
        if self._cell_classes and [self._cell_classes[cell] for cell in numbers] != targets.tolist():
            raise UserError(
                f"This {type(self).__name__} takes each image's cell, and was given cells of other classes "
                f"than the targets. {self._cure} For other groups or targets, make it from their sizes."
            )

    @property
    def _cure(self) -> str:
        return f"If it was made by `from_dataset`, pass `meta` or `meta.{self.meta_field}`."

    def _numbers(self, groups: Meta | Tensor, targets: Tensor) -> Tensor:
        """Each image's group."""
        return self._labels(groups, (len(targets),), targets.device)

    def _labels(self, given: Meta | Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
        labels = getattr(given, self.meta_field, given)
        if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.shape != shape:
            raise UserError(
                f"After the targets, this {type(self).__name__} needs a tensor of integers in the shape "
                f"{shape}. {self._cure}"
            )
        return labels.to(device, torch.int64)


def training_split(train: MultiCelebA) -> Split:
    """Its `frequency` gives the sizes that ordinary sampling follows, on a partial benchmark too."""
    if not isinstance(train, MultiCelebA):
        raise UserError(
            f"`from_dataset` needs the `MultiCelebA` itself, not a {type(train).__name__}. For a part of it "
            "or for other data, make the loss from its counts, and pass each image's group number."
        )
    if train.split != "train":
        raise UserError(f'A loss is made from the training split, not from {train.split}. Use split="train".')
    if unlabelled := train._split.num_unlabelled:
        raise UserError(
            f"This loss needs every training image's bias labels, and {unlabelled:,} lack one. "
            "`multiceleba train` fills them in. Or make the loss from your own counts and group numbers."
        )
    return train._split


def checked_counts(counts: ArrayLike, ndim: int, wanted: str) -> np.ndarray:
    """As floats on the host."""
    if isinstance(counts, MultiCelebA):  # NumPy would read all its images.
        raise UserError("To make a loss from a data set, use its class's `from_dataset(train)`.")
    try:
        array = np.array(counts.tolist() if isinstance(counts, Tensor) else counts, float)
    except TypeError, ValueError:
        array = np.empty(0)
    if array.ndim != ndim or not array.any() or not (np.isfinite(array) & (array >= 0)).all():
        raise UserError(f"Give {wanted}, with none negative and not all zero.")
    return array
