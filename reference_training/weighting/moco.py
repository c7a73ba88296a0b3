"""MoCo, multi-objective gradient correction (Fernando et al., ICLR 2023)."""

import torch
from torch import Tensor

from reference_training.weighting.base import Weighting, project_on_simplex
from reference_training.weighting.losses import GroupLosses, Reduction

_TRACKING_RATE = 0.5
_WEIGHT_RATE = 0.1


class MoCoWeighting(Weighting):
    """The network follows a weighted sum of running estimates of the groups' gradients.

    LibMTL's form (`softmax`) scales each gradient to the length of its loss, and takes a softmax of the
    weights. The original form tracks the raw gradients, and projects the weights on the simplex.
    """

    tracked: Tensor
    steps: Tensor

    def __init__(self, num_groups: int, num_parameters: int, reduction: Reduction, softmax: bool) -> None:
        super().__init__(num_groups, reduction)
        self.softmax = softmax
        self.register_buffer("tracked", torch.zeros(num_groups, num_parameters))
        self.register_buffer("steps", torch.zeros(()))

    def apply_rule(self, losses: GroupLosses) -> Tensor:
        values = losses.whole
        direction = self.update(losses.gradients(), values, losses.present)
        for parameter, part in zip(
            losses.parameters, direction.split([p.numel() for p in losses.parameters]), strict=True
        ):
            parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
        return (self.weights * values).sum()

    def update(self, gradients: Tensor, losses: Tensor, present: Tensor) -> Tensor:
        """Track the gradients, adjust the weights, and return the direction for the network."""
        if self.softmax:
            gradients = gradients * (losses / (gradients.norm(dim=1) + 1e-8))[:, None]
        self.steps += 1
        decay = self.steps.rsqrt()
        self.tracked.lerp_(gradients, _TRACKING_RATE * decay * present[:, None])
        moved = self.weights - _WEIGHT_RATE * decay * (self.tracked @ (self.weights @ self.tracked))
        self.weights.copy_(moved.softmax(0) if self.softmax else project_on_simplex(moved))
        return self.weights @ self.tracked
