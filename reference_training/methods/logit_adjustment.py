"""Add what the biases say about the class to the logits, in training only (Menon et al., 2021).

The network then gains nothing by learning the biases. Liu et al. (ICLR 2023) use the idea against one
inferred bias, as "logit correction". Here the prior is conditioned on the labels of all biases at once.
"""

from dataclasses import dataclass

import numpy as np
import torch

from reference_training.config.schema import Fraction, NonNegative
from reference_training.data.split import Batch, Sampler
from reference_training.engine.method import Method
from reference_training.weighting.logit_adjusted import LogitAdjustedLoss


@dataclass
class LogitAdjustment(Method, name="logit-adjustment", distributed=True):
    """Settings of logit-adjustment."""

    strength: NonNegative = 1.0
    """The factor on log P(class | bias values). 1 cancels the biases exactly."""
    tempering: Fraction = 1.0
    """Cells are drawn by their size to this power: 1 is ordinary sampling, and 0 balanced."""

    uses_bias_labels = True
    presets = {
        "paper": {"lr": 1e-3, "weight_decay": 0.01},
        "quick": {"lr": 6e-4, "strength": 1.1, "tempering": 0.75},
        "sprint": {"lr": 8e-4, "tempering": 0.6, "select": "last", "eval_every": 330},
        "features": {"tempering": 0.4},
    }
    search = {"strength": (0.9, 1.0, 1.1, 1.2), "tempering": (0.5, 0.75, 1.0)}

    def setup(self) -> None:
        cells, self.contexts = self.data.groups("class-bias"), self.data.groups("bias")
        counts = np.zeros((len(self.contexts), self.data.num_classes))
        counts[self.contexts.labels, self.data.classes] = cells.sizes[cells.labels]
        self.criterion = LogitAdjustedLoss(counts, self.strength, self.tempering).to(self.device)

    def sampler(self) -> Sampler:
        cells = self.data.groups("class-bias")
        return self.data.ordinary(copies=cells.sizes[cells.labels] ** (self.tempering - 1))

    def loss(self, batch: Batch) -> torch.Tensor:
        return self.criterion(self.model(batch.images), batch.targets, self.contexts.of(batch))
