"""PGI: make each class's easy and hard images get the same mean prediction (Ahmed et al., 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference_training.config.schema import Count, Fraction, NonNegative, Positive
from reference_training.data.split import Batch
from reference_training.engine.method import Method, Stage, descend

_PARTITION_BATCH, _PARTITION_LR, _SLOPE_WEIGHT = 512, 1e-4, 10


@dataclass
class PGI(Method, name="pgi"):
    """Settings of pgi."""

    first_epochs: Positive = 1.0
    """Plain training before the classes are split. It comes on top of epochs or steps."""
    partition_steps: Count = 100
    """Steps of the small network that splits each class."""
    invariance: NonNegative = 50.0
    """The penalty's weight, lambda."""
    ramp: Fraction = 1 / 6
    """The share of training over which that weight rises from 0."""

    presets = {"paper": {"lr": 1e-3, "weight_decay": 1e-4}, "quick": {"steps": 300}}
    search = {"invariance": (1, 10, 50, 100)}

    def stages(self) -> Iterator[Stage]:
        yield self.plain_stage(self.first_epochs)
        features, targets = self.data.outputs(self.model, features=True), self.data.targets
        logits = self.model.head(features).detach()
        losses = F.cross_entropy(logits, targets, reduction="none")
        slopes = (logits.softmax(dim=1) - F.one_hot(targets, logits.shape[1])) * logits
        self.is_hard = torch.zeros_like(targets, dtype=torch.bool)
        for target in np.unique(self.data.classes).tolist():
            inside, rows = self.partition(target, features, losses, slopes), targets == target
            risks = _side_weights(inside[rows].float()) @ losses[rows]
            self.is_hard[rows] = inside[rows] == (risks[0] > risks[1])
        yield from super().stages()

    def partition(self, target: int, features: Tensor, losses: Tensor, slopes: Tensor) -> Tensor:
        """Split one class so that both sides' risks, and their slopes in the logits' scales, are largest."""
        network = _partition_network(features.shape[1]).to(self.device)
        optimizer = torch.optim.Adam(network.parameters(), _PARTITION_LR)
        sampler = self.data.ordinary(self.data.classes == target, _PARTITION_BATCH)
        for drawn in islice(sampler(np.random.default_rng(self.context.config.seed)), self.partition_steps):
            rows = self.data.on_device(drawn)
            sides = _side_weights((1 + torch.tanh(network(features[rows])[:, 0] / 10)) / 2)
            gain = (sides @ losses[rows]).sum() + _SLOPE_WEIGHT * (sides @ slopes[rows]).square().sum()
            descend(-gain, optimizer)
        with torch.no_grad():
            return network.eval()(features)[:, 0] > 0

    def loss(self, batch: Batch) -> Tensor:
        features, is_hard = self.model.features(batch.images), self.is_hard[batch.rows]
        losses = F.cross_entropy(self.model.head(features), batch.targets, reduction="none")
        ramp = min(1, batch.step / max(1, self.ramp * self.context.steps))
        penalty = self.penalty(features, batch.targets, is_hard)
        return (_side_weights(is_hard.float()) @ losses).mean() + ramp * self.invariance * penalty

    def penalty(self, features: Tensor, targets: Tensor, is_hard: Tensor) -> Tensor:
        """The mean over classes of KL(hard || easy) between mean predictions. It spares the head."""
        chances = F.linear(features, *(p.detach() for p in self.model.head.parameters())).softmax(dim=1)
        members = targets == torch.arange(chances.shape[1], device=targets.device)[:, None]
        sides = torch.stack([members & is_hard, members & ~is_hard]).float()
        sizes = sides.sum(dim=2, keepdim=True)
        hard, easy = (sides @ chances / sizes.clamp(min=1)).clamp(min=1e-12)
        return ((sizes > 0).all(dim=0) * hard * (hard.log() - easy.log())).sum() / chances.shape[1]


def _side_weights(membership: Tensor) -> Tensor:
    """Two rows, for the means inside and outside. An empty side's is 0."""
    sides = torch.stack([membership, 1 - membership])
    return sides / sides.sum(dim=1, keepdim=True).clamp(min=1e-12)


def _partition_network(width: int) -> nn.Module:
    normed = nn.utils.parametrizations.spectral_norm
    layers = [(normed(nn.Linear(a, b)), nn.LayerNorm(b), nn.ReLU()) for a, b in pairwise((width, 64, 32, 21))]
    return nn.Sequential(*(part for layer in layers for part in layer), normed(nn.Linear(21, 1, bias=False)))
