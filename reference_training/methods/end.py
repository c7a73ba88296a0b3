"""EnD: part features that share a bias, and join those that share only a class (Tartaglione et al., 2021)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import NonNegative
from reference_training.data.split import Batch
from reference_training.engine.method import Method
from reference_training.parts.contrastive import equal_pairs, similarities


@dataclass
class EnD(Method, name="end"):
    """Settings of end. Both terms are summed over the biases."""

    disentangling: NonNegative = 1.0
    """alpha: the weight of the term on pairs with one bias value."""
    entangling: NonNegative = 1.0
    """beta: the weight of the term on pairs with one class and different bias values."""

    uses_bias_labels = True
    network = {"unit_features": True, "adapter": 256}
    presets = {"paper": {"optimizer": "adam", "lr": 1e-3, "weight_decay": 1e-4, "batch_size": 128}}
    search = {"disentangling": (0.1, 1, 10), "entangling": (0.1, 1, 10)}

    def setup(self) -> None:
        self.values = torch.tensor(self.data.bias_values, device=self.device)

    def loss(self, batch: Batch) -> Tensor:
        features = self.model.features(batch.images)
        loss, cosines = F.cross_entropy(self.model.head(features), batch.targets), similarities(features)
        for bias, values in zip(self.data.biases, self.values[batch.rows].T, strict=True):
            apart, together = end_terms(cosines, batch.targets, values, len(bias.values))
            loss = loss + self.disentangling * apart + self.entangling * together
        return loss


def end_terms(cosines: Tensor, targets: Tensor, values: Tensor, value_count: int) -> tuple[Tensor, Tensor]:
    """The disentangling and the entangling term, each 0 without pairs."""
    same_value = equal_pairs(values)
    by_value = cosines.new_zeros(value_count).index_add(0, values, (same_value * cosines).sum(dim=1))
    joined = equal_pairs(targets) & ~same_value
    return (
        by_value.abs().sum() / same_value.sum().clamp(min=1),
        (joined * (1 - cosines) / 2).sum() / joined.sum().clamp(min=1),
    )
