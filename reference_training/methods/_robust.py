"""GroupDRO's update (Sagawa et al., 2020), for groups that are labelled or inferred."""

from dataclasses import dataclass

import torch

from reference_training.config.schema import NonNegative
from reference_training.data.split import Batch, Groups, Sampler
from reference_training.engine.method import Method
from reference_training.weighting.groupdro import GroupDROLoss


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
        self.criterion = GroupDROLoss(groups.sizes, self.weight_lr, self.adjustment).to(self.device)
        self.log_weights = self.criterion.log_weights  # Checkpoints of version 1 restore it by this name.

    def sampler(self) -> Sampler:
        return self.data.balanced(self.groups.labels)

    def loss(self, batch: Batch) -> torch.Tensor:
        return self.criterion(self.model(batch.images), batch.targets, self.groups.of(batch))

    def group_weights(self) -> dict[str, float]:
        return dict(zip(self.groups.names, self.criterion.weights.tolist(), strict=True))
