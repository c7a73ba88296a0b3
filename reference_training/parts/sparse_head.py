"""Logistic regression with an L1 penalty, for refitting a network's last layer."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import LogisticRegression

_TOLERANCE = 1e-4  # as in DFR's code


def fit_sparse_head(features: Tensor, targets: Tensor, strength: float, weights: Sequence[float]) -> Tensor:
    """Minimise `|w|_1 + |b| + strength * sum(weights[y] * log(1 + exp(-t * (w . x + b))))`.

    The result is (features + 1, classes), with the intercept last. Two classes share one problem, and
    class 0's column is zero. More classes are fitted one against the rest.
    """
    solver = LogisticRegression(alpha=1 / strength, l1_ratio=1, fit_intercept=False, tol=_TOLERANCE)
    # A row of zeros for each class adds a constant to the loss, and lets a class have no images.
    inputs = np.pad(features.cpu().double().nan_to_num(), ((0, 0), (0, 1)), constant_values=1)
    inputs, classes = np.pad(inputs, ((0, len(weights)), (0, 0))), np.r_[targets.cpu(), : len(weights)]
    head = np.zeros((inputs.shape[1], len(weights)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for target in range(len(weights) == 2, len(weights)):
            head[:, target] = solver.fit(inputs, classes == target, np.take(weights, classes)).coef_[0]
    return features.new_tensor(head)


@torch.no_grad()
def install_head(layer: torch.nn.Linear, head: Tensor, mean: Tensor, deviation: Tensor) -> None:
    """Make `layer` do to raw features what `head` does to standardised ones."""
    layer.weight.copy_(head[:-1].T / deviation)
    layer.bias.copy_(head[-1] - layer.weight @ mean)
