"""Add what the biases say about the class to the logits, in training only (Menon et al., 2021).

The network then gains nothing by learning the biases. Liu et al. (ICLR 2023) use the idea against one
inferred bias, as "logit correction". Here the prior is conditioned on the labels of all biases at once.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from reference_training.config.schema import Fraction, NonNegative
from reference_training.data.split import Batch, Sampler
from reference_training.engine.method import Method

_EMPTY_CELL_SIZE = 0.5  # Rarer than any cell with an image, but not impossible.


@dataclass
class LogitAdjustment(Method, name="logit-adjustment"):
    """Settings of logit-adjustment."""

    strength: NonNegative = 1.0
    """The factor on log P(class | bias values). 1 cancels the biases exactly."""
    tempering: Fraction = 1.0
    """Cells are drawn by their size to this power: 1 is ordinary sampling, and 0 balanced."""

    uses_bias_labels = True
    presets = {
        "paper": {"lr": 1e-3, "weight_decay": 0.01},
        "quick": {"lr": 6e-4, "strength": 1.1, "tempering": 0.75},
    }
    search = {"strength": (0.9, 1.0, 1.1, 1.2), "tempering": (0.5, 0.75, 1.0)}

    def setup(self) -> None:
        cells, self.contexts = self.data.groups("class-bias"), self.data.groups("bias")
        drawn = np.full((len(self.contexts), self.data.num_classes), _EMPTY_CELL_SIZE)
        drawn[self.contexts.labels, self.data.classes] = cells.sizes[cells.labels]
        log_prior = torch.tensor(self.tempering * np.log(drawn), dtype=torch.float32).log_softmax(dim=1)
        self.offsets = self.strength * log_prior.to(self.device)

    def sampler(self) -> Sampler:
        cells = self.data.groups("class-bias")
        return self.data.ordinary(copies=cells.sizes[cells.labels] ** (self.tempering - 1))

    def loss(self, batch: Batch) -> torch.Tensor:
        return F.cross_entropy(
            self.model(batch.images) + self.offsets[self.contexts.of(batch)], batch.targets
        )
