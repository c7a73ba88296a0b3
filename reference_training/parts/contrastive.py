"""Contrastive losses within a batch. They differ only in which pairs count, and how much."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_NO_WEIGHT = 1e-6  # Rounding can leave such a sum, which dividing would blow up.


def similarities(features: Tensor) -> Tensor:
    """The cosine of every pair of rows."""
    unit = F.normalize(features, dim=1)
    return unit @ unit.T


def log_chances(features: Tensor, temperature: float) -> Tensor:
    """The log of the chance that row i picks row j among all others. The diagonal is 0."""
    itself = torch.eye(len(features), dtype=torch.bool, device=features.device)
    logits = (similarities(features) / temperature).masked_fill(itself, -torch.inf)
    return logits.log_softmax(dim=1).masked_fill(itself, 0)


def equal_pairs(labels: Tensor) -> Tensor:
    """Pairs of different rows with one label."""
    return (labels[:, None] == labels).fill_diagonal_(False)


def pair_loss(log_chance: Tensor, weights: Tensor) -> Tensor:
    """The mean over rows of their weighted mean of -log chance. A row without weight counts as 0."""
    totals = weights.sum(dim=1).to(log_chance.dtype)
    shares = weights * ((totals >= _NO_WEIGHT) / totals.clamp(min=_NO_WEIGHT))[:, None]
    return -(shares * log_chance).sum(dim=1).mean()


def nt_xent(views: Tensor, temperature: float) -> Tensor:
    """SimCLR's loss, for all first views followed by all second ones."""
    images = torch.arange(len(views), device=views.device) % (len(views) // 2)
    return pair_loss(log_chances(views, temperature), equal_pairs(images))


def projection_head(widths: Sequence[int]) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
