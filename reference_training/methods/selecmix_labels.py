"""SelecMix with bias labels: mix pairs whose class and bias disagree (Hwang et al., 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reference_training.data.split import Batch
from reference_training.methods._selective_mixup import SelectiveMixup


@dataclass
class SelecMixLabels(SelectiveMixup, name="selecmix-labels"):
    """Settings of selecmix-labels. With several biases, the partner differs, or agrees, in the most."""

    uses_bias_labels = True
    presets = {"paper": {"optimizer": "adam", "lr": 1e-4, "weight_decay": 0, "batch_size": 64}}

    def setup(self) -> None:
        super().setup()
        self.values = torch.tensor(self.data.bias_values, device=self.device)

    def preference(self, pool: Batch, count: int, alike: bool) -> Tensor:
        values = self.values[pool.rows]
        matches = ((values[:count, None] == values) == alike).sum(dim=2)
        return torch.where(matches > 0, matches, -torch.inf)
