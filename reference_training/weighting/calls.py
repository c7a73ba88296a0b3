"""Calling anyone's classifier: on a batch or its parts, in training or aside from it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from multiceleba._util.errors import UserError

Inputs = Tensor | Mapping[str, Any]
"""A model's one argument, or its keyword arguments."""
Tensors = dict[str, Tensor]


class Part(NamedTuple):
    """A micro-batch."""

    inputs: Inputs
    rows: slice
    """Its place in the whole batch."""


def split(inputs: Inputs, count: int, size: int) -> list[Part]:
    """A batch of `count` images in parts of at most `size`."""
    if size < 1:
        raise UserError(f"A micro-batch's size must be at least 1, not {size}.")
    places = (slice(start, start + size) for start in range(0, max(count, 1), size))
    return [Part(_mapped(inputs, _taking(rows, count)), rows) for rows in places]


def _taking(rows: slice, count: int) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor[rows] if tensor.shape[:1] == (count,) else tensor


def _mapped(inputs: Inputs, change: Callable[[Tensor], Tensor]) -> Inputs:
    if isinstance(inputs, Tensor):
        return change(inputs)
    return {name: change(value) if isinstance(value, Tensor) else value for name, value in inputs.items()}


def logits_of(output: Any) -> Tensor:
    """From whatever a classifier returns, in at least float32."""
    found = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    for tensor in found if isinstance(found, tuple | list) else [found]:
        if isinstance(tensor, Tensor) and tensor.ndim == 2 and tensor.shape[1] > 1:
            return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    given = f"has the shape {tuple(found.shape)}" if isinstance(found, Tensor) else "has none"
    raise UserError(
        f"The loss needs logits with a row for each image and a column for each class, and the model's "
        f"output {given}. Return them as a tensor, as `logits` in a dict or an object, or first in a tuple."
    )


def run(model: Callable[..., Any], inputs: Inputs) -> Tensor:
    return logits_of(model(**inputs) if isinstance(inputs, Mapping) else model(inputs))


class Aside(nn.Module):
    """A model for extra passes, which leave its gradients and its running statistics alone.

    They run the model as it is written, whether or not it was compiled or wrapped for several processes.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        model = getattr(model, "_orig_mod", model)
        model = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
        self.model = getattr(model, "_orig_mod", model)

    def trained(self) -> Tensors:
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def detached(self) -> Tensors:
        return {name: p.detach() for name, p in self.trained().items()}

    def with_tensors(
        self, tensors: Tensors, inputs: Inputs, then: Callable[[Tensor], Tensor] = lambda logits: logits
    ) -> Tensor:
        """`then(logits)`, with `tensors` in place of the model's own until `then` returns.

        A backward pass belongs in `then`, since activation checkpointing calls the model's layers again.
        """
        scratch = {name: tensors.get(name, buffer).clone() for name, buffer in self.named_buffers()}
        return torch.func.functional_call(self, tensors | scratch, (_mapped(inputs, Tensor.detach), then))

    def forward(self, inputs: Inputs, then: Callable[[Tensor], Tensor]) -> Tensor:
        # `forward` would skip the model's hooks, and a plain call would run its compiled form.
        return then(run(self.model._call_impl, inputs))


def rewound(device: torch.device) -> AbstractContextManager[None]:
    """Random numbers drawn inside are drawn again afterwards, so the next pass has the same dropout."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)
