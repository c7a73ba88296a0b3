"""Logistic regression with an L1 penalty, for refitting a network's last layer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_ITERATIONS = 1000


def fit_sparse_heads(features: Tensor, targets: Tensor, strengths: Tensor, class_weights: Tensor) -> Tensor:
    """Minimise `|w|_1 + |b| + C * sum(v[y] * log(1 + exp(-t * (w . x + b))))`, as liblinear does.

    All settings are solved at once: `strengths` has each one's C, and `class_weights` its row of v. The
    result is (settings, features + 1, classes), with the intercept last. Two classes share one problem,
    and class 0's column is zero. More classes are fitted one against the rest.
    """
    num_classes = class_weights.shape[1]
    inputs = F.pad(features, (0, 1), value=1.0)
    positive = F.one_hot(targets, num_classes)[:, None, int(num_classes == 2) :].to(inputs)
    costs = (strengths * class_weights.T[targets])[:, :, None]
    # FISTA, with each setting's step at the inverse of its loss's largest curvature.
    step = 4 / (torch.linalg.matrix_norm(inputs, 2) ** 2 * costs.amax(dim=0))
    heads = ahead = inputs.new_zeros(inputs.shape[1], len(strengths), positive.shape[2])
    pace = 1.0
    for _ in range(_ITERATIONS):
        errors = costs * (torch.tensordot(inputs, ahead, 1).sigmoid() - positive)
        moved = ahead - step * torch.tensordot(inputs.T, errors, 1)
        previous, heads = heads, moved - moved.clamp(-step, step)
        last_pace, pace = pace, (1 + math.sqrt(1 + 4 * pace**2)) / 2
        ahead = heads + (last_pace - 1) / pace * (heads - previous)
    return F.pad(heads, (num_classes - heads.shape[2], 0)).transpose(0, 1)


def head_logits(features: Tensor, heads: Tensor) -> Tensor:
    return features @ heads[..., :-1, :] + heads[..., -1:, :]


def standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the population deviation, which is 1 for a constant feature."""
    deviation = features.std(dim=0, correction=0)
    return features.mean(dim=0), torch.where(deviation > 1e-8, deviation, 1)


@torch.no_grad()
def install_head(layer: torch.nn.Linear, head: Tensor, mean: Tensor, deviation: Tensor) -> None:
    """Make `layer` do to raw features what `head` does to standardised ones."""
    layer.weight.copy_(head[:-1].T / deviation)
    layer.bias.copy_(head[-1] - layer.weight @ mean)
