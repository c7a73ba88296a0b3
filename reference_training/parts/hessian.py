"""How sharply a loss curves around a network's weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Curvature:
    trace: float
    """Of the Hessian, by Hutchinson's estimate."""
    trace_error: float
    """Its standard error."""
    squared_gradient: float
    """The second term of the paper's equation 4, which stands in for the trace there."""


def curvature_of(parts: Iterable[Tensor], weights: Sequence[Tensor], probes: int) -> Curvature:
    """Of the sum of `parts`, one at a time. Each has its own probes, whose errors then average out."""
    generator, estimates = torch.Generator().manual_seed(0), torch.zeros(probes, dtype=torch.float64)
    gradient = [torch.zeros_like(weight) for weight in weights]
    for loss in parts:
        slopes = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        torch._foreach_add_(gradient, [slope.detach() for slope in slopes])
        for probe in range(probes):
            signs = [(2 * torch.randint(2, w.shape, generator=generator) - 1).to(w) for w in weights]
            bends = torch.autograd.grad(
                _dot(slopes, signs), weights, retain_graph=True, materialize_grads=True
            )
            estimates[probe] += _dot(bends, signs).item()
    error = estimates.std().item() / probes**0.5
    return Curvature(estimates.mean().item(), error, _dot(gradient, gradient).item())


def _dot(ones: Sequence[Tensor], others: Sequence[Tensor]) -> Tensor:
    return torch.stack([(one * other).sum() for one, other in zip(ones, others, strict=True)]).sum()
