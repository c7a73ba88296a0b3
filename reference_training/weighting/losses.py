"""Each group's loss on a batch, which may be spread over micro-batches and processes.

A process's part of a loss is scaled so that the average over the processes is the whole batch's loss.
"""

from functools import cached_property
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiceleba.loading import ranks
from reference_training.weighting.calls import Inputs, Part, run

Reduction = Literal["sum", "mean", "pooled"]
"""A group's loss: the sum or the mean of its classes' mean losses, or the plain mean over its images."""
ALL = slice(None)


def averaged(values: Tensor) -> Tensor:
    """Over the processes, without a gradient."""
    return values.detach() if ranks.world_size() == 1 else ranks.summed(values) / ranks.world_size()


class GroupMeans:
    """From the images' losses to the groups'. A group that is absent from the batch has the loss 0."""

    present: Tensor
    """Whether each group occurs. It is known from the first call of `losses` on."""

    def __init__(
        self, targets: Tensor, groups: Tensor, num_groups: int, reduction: Reduction, is_shared: bool = True
    ) -> None:
        """The labels are all of this process's. If the batch `is_shared`, the other processes' count too."""
        self._targets, self._groups, self._num_groups = targets, groups, num_groups
        self._reduction, self._is_shared = reduction, is_shared
        self._shares: Tensor | None = None

    def losses(self, logits: Tensor, rows: slice = ALL) -> Tensor:
        """What these rows of the batch add to each group's loss."""
        return self._by_group(F.cross_entropy(logits, self._targets[rows], reduction="none"), logits, rows)

    def slopes(self, logits: Tensor, change: Tensor, rows: slice = ALL) -> Tensor:
        """The derivative of `losses` as the logits move along `change`."""
        expected = (logits.softmax(dim=1) * change).sum(dim=1)
        return self._by_group(expected - change.gather(1, self._targets[rows, None])[:, 0], logits, rows)

    def _by_group(self, per_image: Tensor, logits: Tensor, rows: slice) -> Tensor:
        if self._shares is None:  # Only the logits say how many classes there are.
            self._shares = self._count(logits)
        weighted = per_image * self._shares[rows]
        return weighted.new_zeros(self._num_groups).index_add(0, self._groups[rows], weighted)

    def _count(self, logits: Tensor) -> Tensor:
        targets, groups, classes = self._targets, self._groups, logits.shape[1]
        sizes = logits.new_zeros(self._num_groups, classes)
        sizes.view(-1).index_add_(0, groups * classes + targets, sizes.new_ones(len(targets)))
        sizes = averaged(sizes) if self._is_shared else sizes
        self.present = sizes.sum(dim=1) > 0
        if self._reduction == "pooled":
            return 1 / sizes.sum(dim=1)[groups]
        classes_present = (sizes > 0).sum(dim=1)[groups] if self._reduction == "mean" else 1
        return 1 / (sizes[groups, targets] * classes_present)


class GroupLosses:
    """One forward pass over this process's whole batch."""

    def __init__(
        self,
        model: nn.Module,
        images: Inputs,
        targets: Tensor,
        groups: Tensor,
        num_groups: int,
        reduction: Reduction,
    ) -> None:
        self.model, self.parts = model, [Part(images, ALL)]
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.means = GroupMeans(targets, groups, num_groups, reduction)
        self.values = self.means.losses(run(model, images))
        self.present = self.means.present

    @cached_property
    def whole(self) -> Tensor:
        """The values over all processes, without a gradient."""
        return averaged(self.values)

    def gradients(self, parameters: list[nn.Parameter] | None = None) -> Tensor:
        """A row for each group, over all processes, at the price of a backward pass each."""
        chosen = parameters or self.parameters
        rows = (
            torch.autograd.grad(loss, chosen, retain_graph=True, materialize_grads=True)
            for loss in self.values
        )
        return averaged(torch.stack([torch.cat([part.flatten() for part in row]) for row in rows]))
