"""MGDA (Désidéri, 2012), with the min-norm solver of Sener and Koltun (NeurIPS 2018)."""

from itertools import combinations

import torch
from torch import Tensor

from reference_training.weighting.base import Weighting, project_on_simplex
from reference_training.weighting.losses import GroupLosses

_MAX_ITERATIONS = 250


class MGDAWeighting(Weighting):
    """Takes the convex combination of the groups' gradients that is shortest.

    The solver branches on its data, so this rule, alone, makes the host wait for the device.
    """

    def apply_rule(self, losses: GroupLosses) -> Tensor:
        gradients = losses.gradients()[losses.present]
        products = (gradients @ gradients.T).cpu().double()
        if products.isfinite().all():  # If not, the loop reports the loss.
            self.weights.zero_()[losses.present] = min_norm_weights(products).to(self.weights)
        return super().apply_rule(losses)


def min_norm_weights(products: Tensor) -> Tensor:
    """Minimise `a' products a` over the simplex, by projected gradient from the best pair of vertices."""
    vertices = torch.eye(len(products), dtype=products.dtype)
    pairs = [_shortest_between(u, v, products) for u, v in combinations(vertices, 2)] or [vertices[0]]
    weights = min(pairs, key=lambda a: float(a @ products @ a))
    for _ in range(_MAX_ITERATIONS if len(products) > 2 else 0):
        direction = (products @ weights).mean() - products @ weights
        to_bounds = torch.where(direction < 0, -weights, 1 - weights) / direction
        steps = to_bounds[(to_bounds > 1e-7) & to_bounds.isfinite()]
        candidate = project_on_simplex(weights + (steps.min() if len(steps) else 1) * direction)
        previous, weights = weights, _shortest_between(weights, candidate, products)
        if (weights - previous).abs().sum() < 1e-5:
            break
    return weights


def _shortest_between(u: Tensor, v: Tensor, products: Tensor) -> Tensor:
    uu, uv, vv = (float(a @ products @ b) for a, b in ((u, u), (u, v), (v, v)))
    share = 0.999 if uv >= uu else 0.001 if uv >= vv else (vv - uv) / (uu + vv - 2 * uv)
    return share * u + (1 - share) * v
