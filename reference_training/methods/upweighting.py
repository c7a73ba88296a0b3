"""Weight each loss by the training set's size over its group's (Kim et al., 2024, A.4.2)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from reference_training.config.schema import AVERAGED_ADAMW, DECAYED_SGD
from reference_training.data.split import Batch, GroupBy
from reference_training.engine.method import Method


@dataclass
class Upweighting(Method, name="upweighting", distributed=True):
    """Settings of upweighting. The weights average to the number of groups, which scales the gradient."""

    grouping: GroupBy = "cell"
    """What a group is."""

    uses_bias_labels = True
    presets = {"paper": {"lr": 1e-4}}
    recipes = (AVERAGED_ADAMW, DECAYED_SGD | {"lr": 1.5e-4, "weight_decay": 4.0})  # For 8 times the gradient.

    def setup(self) -> None:
        self.groups = self.data.groups(self.grouping)
        self.weights = torch.tensor(
            self.groups.sizes.sum() / self.groups.sizes, dtype=torch.float32, device=self.device
        )

    def loss(self, batch: Batch) -> torch.Tensor:
        losses = F.cross_entropy(self.model(batch.images), batch.targets, reduction="none")
        return (self.weights[self.groups.of(batch)] * losses).mean()
