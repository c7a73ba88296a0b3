"""GroupDRO's update (Sagawa et al., 2020), for groups that are labelled or inferred."""

from dataclasses import dataclass

import torch

from reference_training.config.schema import NonNegative
from reference_training.data.split import Batch, Groups, Sampler
from reference_training.engine.method import Method
from reference_training.weighting.losses import GroupLosses


@dataclass
class Robust(Method):
    """Call `weigh` before the stage that trains on the groups."""

    weight_lr: NonNegative = 0.01
    """The step size eta of the group weights."""
    adjustment: NonNegative = 0.0
    """C: adds C / sqrt(size) to a group's loss when the weights are updated."""

    search = {"weight_lr": (0.001, 0.01, 0.1), "adjustment": (0, 1, 3, 5)}

    def weigh(self, groups: Groups) -> None:
        self.groups = groups
        self.log_weights = torch.zeros(len(groups), device=self.device)
        self.margins = torch.tensor(
            self.adjustment / groups.sizes**0.5, dtype=torch.float32, device=self.device
        )

    def sampler(self) -> Sampler:
        return self.data.balanced(self.groups.labels)

    def loss(self, batch: Batch) -> torch.Tensor:
        groups, count = self.groups.of(batch), len(self.groups)
        losses = GroupLosses(self.model, batch.images, batch.targets, groups, count, "pooled").values
        self.log_weights += self.weight_lr * (losses.detach() + self.margins)
        self.log_weights -= self.log_weights.max()
        return self.log_weights.softmax(0) @ losses

    def group_weights(self) -> dict[str, float]:
        return dict(zip(self.groups.names, self.log_weights.softmax(0).tolist(), strict=True))
