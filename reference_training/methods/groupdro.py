"""GroupDRO: raise the weight of groups whose loss is high (Sagawa et al., 2020)."""

from dataclasses import dataclass

import torch

from reference_training.config import NonNegative
from reference_training.examples import Batch, GroupBy, Sampler
from reference_training.method import Method
from reference_training.weighting.losses import GroupLosses


@dataclass
class GroupDRO(Method):
    """Settings of groupdro."""

    grouping: GroupBy = "cell"
    """What a group is."""
    weight_lr: NonNegative = 0.01
    """The step size eta of the group weights."""
    adjustment: NonNegative = 0.0
    """C: adds C / sqrt(size) to a group's loss when the weights are updated."""

    uses_bias_labels = True
    search = {"weight_lr": (0.001, 0.01, 0.1), "adjustment": (0, 1, 3, 5)}

    def setup(self) -> None:
        self.groups = self.data.groups(self.grouping)
        self.log_weights = torch.zeros(len(self.groups), device=self.device)
        self.margins = torch.tensor(
            self.adjustment / self.groups.sizes**0.5, dtype=torch.float32, device=self.device
        )

    def sampler(self) -> Sampler:
        return self.data.balanced(self.groups.labels)

    def loss(self, batch: Batch) -> torch.Tensor:
        groups = self.groups.of(batch)
        losses = GroupLosses(
            self.model, batch.images, batch.targets, groups, len(self.groups), "pooled"
        ).values
        self.log_weights += self.weight_lr * (losses.detach() + self.margins)
        self.log_weights -= self.log_weights.max()
        return self.log_weights.softmax(0) @ losses

    def group_weights(self) -> dict[str, float]:
        return dict(zip(self.groups.names, self.log_weights.softmax(0).tolist(), strict=True))
