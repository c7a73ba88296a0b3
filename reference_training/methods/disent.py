"""DisEnt: learn the class's and the bias's features apart, and swap the latter (Lee et al., 2021)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference_training.config.schema import Fraction, NonNegative
from reference_training.data.split import Batch
from reference_training.engine.method import Method, descend
from reference_training.parts.difficulty import Difficulty, generalised_cross_entropy


@dataclass
class DisEnt(Method, name="disent"):
    """Settings of disent. Its model has two backbones."""

    gce_q: Fraction = 0.7
    """How strongly the bias head favours easy images."""
    bias_weight: NonNegative = 2.0
    """The weight of the bias head's loss, before and after swapping."""
    swap_weight: NonNegative = 0.1
    """The weight of the loss on swapped features."""
    swap_after: Fraction = 0.2
    """The share of training before swapping starts."""

    network = {"encoders": 2, "adapter": 128}
    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-4, "weight_decay": 0},
        "quick": {"steps": 200, "eval_every": 25},
    }
    search = {"swap_weight": (0.1, 1), "bias_weight": (1, 2, 10)}

    def setup(self) -> None:
        self.bias_head = nn.Linear(self.model.width, self.data.num_classes).to(self.device)
        self.bias_optimizer = self.context.new_optimizer(self.bias_head)
        self.difficulty = Difficulty(self.data)

    def step(self, batch: Batch) -> Tensor:
        return descend(self.loss(batch), self.optimizer, self.bias_optimizer)

    def loss(self, batch: Batch) -> Tensor:
        intrinsic, bias = self.model.features(batch.images).chunk(2, dim=1)
        losses, bias_losses = self.head_losses(intrinsic, bias, batch.targets, batch.targets)
        weights = self.difficulty(batch.rows, bias_losses, losses)
        loss = self.weighted(weights, losses, bias_losses)
        if batch.step < self.swap_after * self.context.steps:
            return loss
        order = torch.randperm(len(bias), device=self.device)
        swapped = self.head_losses(intrinsic, bias[order], batch.targets, batch.targets[order])
        return loss + self.swap_weight * self.weighted(weights, *swapped)

    def head_losses(
        self, intrinsic: Tensor, bias: Tensor, targets: Tensor, bias_targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each head reads both features, and trains only its own backbone."""
        logits = self.model.head(torch.cat([intrinsic, bias.detach()], dim=1))
        bias_logits = self.bias_head(torch.cat([intrinsic.detach(), bias], dim=1))
        return (
            F.cross_entropy(logits, targets, reduction="none"),
            F.cross_entropy(bias_logits, bias_targets, reduction="none"),
        )

    def weighted(self, weights: Tensor, losses: Tensor, bias_losses: Tensor) -> Tensor:
        return (
            weights * losses + self.bias_weight * generalised_cross_entropy(bias_losses, self.gce_q)
        ).mean()
