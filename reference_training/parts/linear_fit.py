"""Training one layer on features that are at hand, outside the loop."""

from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiceleba.loading.source import to_device
from reference_training.data.split import Sampler
from reference_training.engine.method import descend

_LEVELLING_ROUNDS = 50


def zeroed_layer(features: Tensor, num_classes: int) -> nn.Linear:
    layer = nn.Linear(features.shape[1], num_classes, device=features.device)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def fit_layer(
    layer: nn.Module,
    optimizer: torch.optim.Optimizer,
    features: Tensor,
    targets: Tensor,
    sampler: Sampler,
    steps: int,
    seed: int,
) -> None:
    for drawn in islice(sampler(np.random.default_rng(seed)), steps):
        rows = to_device(drawn, features.device)
        descend(F.cross_entropy(layer(features[rows]), targets[rows]), optimizer)


@torch.no_grad()
def level_classes(layer: Any, features: Tensor, targets: Tensor) -> None:
    """Refit its intercepts alone, as if the classes among `targets` were equally common."""
    counts = F.one_hot(targets, layer.out_features).sum(dim=0)
    weights, is_present = 1 / counts[targets].to(features), counts > 0
    for _ in range(_LEVELLING_ROUNDS):
        predicted = weights @ layer(features).softmax(dim=1)  # At the best intercepts, 1 for each class.
        layer.bias -= torch.where(is_present, predicted.clamp(min=1e-6).log(), 0)
