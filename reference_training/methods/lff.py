"""LfF: weight the images that a deliberately biased twin finds hard (Nam et al., 2020)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference_training.config import Fraction
from reference_training.examples import Batch
from reference_training.method import Method, descend


@dataclass
class LfF(Method):
    """Settings of lff, which follows the authors' code."""

    gce_q: Fraction = 0.7
    """How strongly the twin favours easy images."""
    freeze_backbone: bool = False
    """Train only the last layers, as the authors' released code does."""

    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-4, "weight_decay": 1e-4},
        "quick": {"steps": 220, "eval_every": 22},
    }
    search = {"freeze_backbone": (False, True)}

    def setup(self) -> None:
        self.twin = self.context.new_model()
        self.twin_optimizer = self.context.new_optimizer(self.twin)
        for network in (self.model, self.twin):
            network.backbone.requires_grad_(not self.freeze_backbone)
        self.history, self.twin_history = (
            LossHistory(self.data.targets, self.data.num_classes) for _ in range(2)
        )

    def step(self, batch: Batch) -> Tensor:
        losses, twin_losses = (
            F.cross_entropy(network(batch.images), batch.targets, reduction="none")
            for network in (self.model, self.twin)
        )
        weights = relative_difficulty(
            self.twin_history.record(batch.rows, twin_losses), self.history.record(batch.rows, losses)
        )
        loss = (weights * losses).mean() + generalised_cross_entropy(twin_losses, self.gce_q).mean()
        return descend(loss, self.optimizer, self.twin_optimizer)


class LossHistory(nn.Module):
    """A smoothed loss for every training image."""

    smoothed: Tensor
    seen: Tensor

    def __init__(self, targets: Tensor, num_classes: int) -> None:
        super().__init__()
        self._targets, self._num_classes = targets, num_classes
        self.register_buffer("smoothed", torch.zeros(len(targets), device=targets.device))
        self.register_buffer("seen", torch.zeros_like(targets, dtype=torch.bool))

    @torch.no_grad()
    def record(self, rows: Tensor, losses: Tensor) -> Tensor:
        """Each row's smoothed loss over the largest in its class. A row drawn twice counts by its mean."""
        updated = torch.where(self.seen[rows], 0.7 * self.smoothed[rows] + 0.3 * losses, losses)
        self.smoothed.scatter_reduce_(0, rows, updated, "mean", include_self=False)
        self.seen.index_fill_(0, rows, True)
        largest = losses.new_zeros(self._num_classes).scatter_reduce(0, self._targets, self.smoothed, "amax")
        return self.smoothed[rows] / largest[self._targets[rows]].clamp(min=1e-12)


def relative_difficulty(biased: Tensor, debiased: Tensor) -> Tensor:
    return biased / (biased + debiased + 1e-8)


def generalised_cross_entropy(cross_entropy: Tensor, q: float) -> Tensor:
    """The authors' code's form: q times the gradient of the paper's (1 - p^q) / q."""
    return q * (-q * cross_entropy.detach()).exp() * cross_entropy
