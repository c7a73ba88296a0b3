"""Each group's loss on a batch, and its derivatives."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference_training.weighting.tangent import OutputTangent

Reduction = Literal["sum", "mean", "pooled"]
"""A group's loss: the sum or the mean of its classes' mean losses, or the plain mean over its images."""


class GroupLosses:
    """One forward pass over the whole batch. A group that is absent from it has the loss 0."""

    def __init__(
        self,
        model: nn.Module,
        images: Tensor,
        targets: Tensor,
        groups: Tensor,
        num_groups: int,
        reduction: Reduction,
    ) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._model, self._images, self._targets, self._groups = model, images, targets, groups
        logits = model(images)
        self._logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        sizes = self._logits.new_zeros(num_groups, logits.shape[1])
        sizes.view(-1).index_add_(0, groups * logits.shape[1] + targets, sizes.new_ones(len(targets)))
        if reduction == "pooled":
            self._shares = 1 / sizes.sum(dim=1)[groups]
        else:
            classes_present = (sizes > 0).sum(dim=1)[groups] if reduction == "mean" else 1
            self._shares = 1 / (sizes[groups, targets] * classes_present)
        self.present = sizes.sum(dim=1) > 0
        self.values = self._by_group(F.cross_entropy(self._logits, targets, reduction="none"))

    def slopes(self, tangent: OutputTangent) -> Tensor:
        """The inner product of each group's gradient with the parameters' `grad`, in one pass."""
        change = tangent.along_gradient(self._model, self._images).to(self._logits.dtype)
        expected = (self._logits.detach().softmax(dim=1) * change).sum(dim=1)
        return self._by_group(expected - change.gather(1, self._targets[:, None])[:, 0])

    def gradients(self, parameters: list[nn.Parameter] | None = None) -> Tensor:
        """A row for each group, at the price of a backward pass each."""
        chosen = parameters or self.parameters
        rows = (
            torch.autograd.grad(loss, chosen, retain_graph=True, allow_unused=True) for loss in self.values
        )
        return torch.stack(
            [
                torch.cat(
                    [
                        (torch.zeros_like(p) if g is None else g).flatten()
                        for p, g in zip(chosen, row, strict=True)
                    ]
                )
                for row in rows
            ]
        )

    def _by_group(self, per_image: Tensor) -> Tensor:
        return per_image.new_zeros(len(self.present)).index_add(0, self._groups, per_image * self._shares)
