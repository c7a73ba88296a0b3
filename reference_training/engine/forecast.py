"""Saying how long a run on a CPU will take, before its first slow step."""

import logging
import time
from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from multiceleba.loading.ranks import world_size
from reference_training.engine.context import Context
from reference_training.engine.method import Method

log = logging.getLogger("multiceleba.train")

LONG_SECONDS = 30 * 60
_TIMED_SECONDS = 0.3
_SLOWEST_FLOPS, _SLOWEST_EMPTY_STEP = 2e10, 0.01


def announce_if_long(method: Method, trained: Iterable[nn.Parameter], steps: int, validated: int) -> bool:
    """Whether there was anything to say. `trained` has the weights of all the method's networks.

    `validated` counts the images of all validations.
    """
    context = method.context
    weights = sum(parameter.numel() for parameter in trained)
    if context.hardware.device.type != "cpu" or not _could_be_long(context, weights, steps):
        return False
    # Validation has no backward pass, which is two thirds of a step.
    images = steps * context.config.batch_size + validated / 3
    networks = max(1, weights / sum(parameter.numel() for parameter in method.model.parameters()))
    seconds = images * networks * _seconds_per_image(method) / world_size()
    if seconds >= LONG_SECONDS:
        log.warning(
            "On this machine's CPU, these %s steps will take about %s. Use a GPU, or for a run of minutes "
            "--preset quick with its own model and length. After Ctrl-C, the same command resumes.",
            f"{steps:,}",
            _in_words(seconds),
        )
    return seconds >= LONG_SECONDS


def _could_be_long(context: Context, weights: int, steps: int) -> bool:
    """A generous bound, which spares short runs the measurement."""
    # An image network uses each weight about once for every 16 by 16 pixels, in six operations.
    operations = 6 * weights * max(context.config.batch_size, context.batch_pixels / 256)
    return steps * (_SLOWEST_EMPTY_STEP + operations / _SLOWEST_FLOPS) >= LONG_SECONDS


def _seconds_per_image(method: Method) -> float:
    """Time a spare network on growing batches, until one is slow enough to stand for the whole."""
    context, size = method.context, 2
    with torch.random.fork_rng([]):
        model = context.new_model(may_compile=False, **method.network)
        while True:
            images = context.train.batch(np.arange(size) % len(context.train), 0).images
            seconds = min(_time_pass(model, images) for _ in range(2))  # The first also prepares kernels.
            if seconds >= _TIMED_SECONDS or size == context.config.batch_size:
                return seconds / size
            size = min(context.config.batch_size, size * (4 if seconds < _TIMED_SECONDS / 2 else 2))


def _time_pass(model: nn.Module, images: torch.Tensor) -> float:
    start = time.perf_counter()
    model(images).sum().backward()
    return time.perf_counter() - start


def _in_words(seconds: float) -> str:
    for unit, length in {"days": 86400, "hours": 3600}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{round(seconds / 60, -1):.0f} minutes"
