"""The learning rate's schedule, for every optimiser that a method keeps."""

import math
from collections.abc import Iterator
from typing import Any

from torch.optim import Optimizer


def unscheduled[AnyOptimizer: Optimizer](optimizer: AnyOptimizer) -> AnyOptimizer:
    """Mark an optimiser whose rate the run's schedule is to leave alone, and return it."""
    vars(optimizer)["is_unscheduled"] = True
    return optimizer


def follow_cosine(optimizers: list[Optimizer], step: int, steps: int) -> None:
    factor = min(1, (step + 1) / (0.05 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
    for group in _scheduled_groups(optimizers):
        group["lr"] = factor * group.setdefault("unscheduled_lr", group["lr"])


def reset(optimizers: list[Optimizer]) -> None:
    for group in _scheduled_groups(optimizers):
        group["lr"] = group.pop("unscheduled_lr", group["lr"])


def _scheduled_groups(optimizers: list[Optimizer]) -> Iterator[dict[str, Any]]:
    for optimizer in optimizers:
        if "is_unscheduled" not in vars(optimizer):
            yield from optimizer.param_groups
