"""LfF's weights (Nam et al., 2020), as in its code. DisEnt and SelecMix inherit them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiceleba.loading.ranks import whole_batch
from reference_training.data.split import Batch, Examples


class Difficulty(nn.Module):
    """How much harder a biased network finds each image than the debiased one does, from 0 to 1."""

    def __init__(self, data: Examples) -> None:
        super().__init__()
        self.biased, self.debiased = (LossHistory(data.targets, data.num_classes) for _ in range(2))

    def forward(self, rows: Tensor, biased_losses: Tensor, debiased_losses: Tensor) -> Tensor:
        return relative_difficulty(
            self.biased.record(rows, biased_losses), self.debiased.record(rows, debiased_losses)
        )


class BiasedTwin(nn.Module):
    def __init__(self, network: nn.Module, data: Examples, q: float) -> None:
        super().__init__()
        self.network, self.difficulty, self._q = network, Difficulty(data), q

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """The model's weighted loss plus the twin's own."""
        losses, twin_losses = (
            whole_batch(F.cross_entropy(network(batch.images), batch.targets, reduction="none"))
            for network in (model, self.network)
        )
        weights = self.difficulty(whole_batch(batch.rows), twin_losses, losses)
        return (weights * losses).mean() + generalised_cross_entropy(twin_losses, self._q).mean()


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
