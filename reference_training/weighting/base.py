"""What the weight rules share. As it stands, it is the fixed uniform rule."""

import torch
from torch import Tensor, nn

from reference_training.weighting.calls import Inputs
from reference_training.weighting.losses import GroupLosses, Reduction


class Weighting(nn.Module):
    """Its state is in buffers: move it with `.to(device)`, and save it with `state_dict()`."""

    weights: Tensor

    def __init__(self, num_groups: int, reduction: Reduction = "mean") -> None:
        super().__init__()
        self.reduction = reduction
        self.register_buffer("weights", torch.full((num_groups,), 1 / num_groups, dtype=torch.float32))

    def backward(self, model: nn.Module, images: Inputs, targets: Tensor, groups: Tensor) -> Tensor:
        """Run the model, set its gradients in place of `loss.backward()`, and adjust the weights.

        Earlier gradients are discarded. Returns the weighted loss, detached.
        """
        model.zero_grad()
        return self.apply_rule(GroupLosses(model, images, targets, groups, len(self.weights), self.reduction))

    def apply_rule(self, losses: GroupLosses) -> Tensor:
        loss = (self.weights.clone() * losses.values).sum()
        loss.backward()
        return loss.detach()


def project_on_simplex(vector: Tensor) -> Tensor:
    """The nearest point whose entries are not negative and sum to 1."""
    ranks = torch.arange(1, len(vector) + 1, device=vector.device)
    thresholds = (vector.sort(descending=True).values.cumsum(0) - 1) / ranks
    return (vector - thresholds.max()).clamp(min=0)
