"""Keeping a method the same on every rank, each of which trains on a share of the batch.

No network is wrapped in DistributedDataParallel, so a method may call any part of any network, in any order.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from multiceleba._util.errors import UserError
from multiceleba.loading.ranks import rank, summed, whole_batch, world_size


class Replicas:
    """Every rank must make the same calls, in the same order. One process alone is left as it is."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.rank, self.count = rank(), world_size()

    def share(self, rows: np.ndarray, parts: int) -> np.ndarray:
        """This rank's stretch of each of a batch's equal parts."""
        if self.count == 1:
            return rows
        if len(rows) % (parts * self.count):
            raise UserError(
                f"The method draws {len(rows) / parts:g} images at a time, which {self.count} processes "
                "cannot share equally. Change --batch-size or the number of processes."
            )
        return np.reshape(rows, (parts, self.count, -1))[:, self.rank].ravel()

    def averaging_gradients(self) -> AbstractContextManager[Any]:
        """Within it, every optimiser steps along the mean of all ranks' gradients."""
        return register_optimizer_step_pre_hook(self._average_gradients) if self.count > 1 else nullcontext()

    @torch.no_grad()
    def _average_gradients(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        trained = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
        # A layer that this rank skipped may have been used by another.
        skipped = [place for place, parameter in enumerate(trained) if parameter.grad is None]
        used = torch.ones(len(trained), device=self._device)
        for place in skipped:
            used[place] = 0
        self._average([*gradients, used])
        for place in skipped:
            trained[place].grad = gradients[place] if used[place] else None

    @torch.no_grad()
    def copy_first(self, modules: Iterable[nn.Module]) -> None:
        """Take rank 0's weights. A network that the user made has not had the run's seed."""
        for tensor in _tensors(modules, "parameters", "buffers") if self.count > 1 else ():
            shared = tensor.to(self._device).clone(memory_format=torch.contiguous_format)
            distributed.broadcast(shared, 0)
            if not torch.equal(tensor, shared.to(tensor.device)):  # An expanded tensor cannot be written to.
                tensor.copy_(shared)

    @torch.no_grad()
    def reconcile(self, modules: list[nn.Module]) -> None:
        """Average what each rank has learnt from its share alone, such as batch norm's statistics."""
        if self.count == 1:
            return
        if buffers := [buffer for buffer in _tensors(modules, "buffers") if buffer.is_floating_point()]:
            self._average(buffers, torch.float64)  # Wide enough that equal values stay as they are.
        norms = torch.stack([p.float().norm().to(self._device) for p in _tensors(modules, "parameters")])
        by_rank = whole_batch(norms[None])
        # Unlike processors may round differently.
        if not torch.allclose(by_rank, by_rank[:1], rtol=1e-4, equal_nan=True):
            raise UserError(
                "The processes' weights have drifted apart. With distributed=True, a method must change "
                "weights only by an optimiser's step() without a closure, or alike on every rank."
            )

    def _average(self, tensors: list[Tensor], dtype: torch.dtype | None = None) -> None:
        flat = torch.cat([tensor.flatten().to(self._device, dtype) for tensor in tensors])
        distributed.all_reduce(flat)
        means = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))

    def mean(self, values: Tensor) -> Tensor:
        return summed(values.to(self._device)) / self.count

    def first_bytes(self, data: bytes) -> bytes:
        """The `data` that rank 0 passes."""
        size = int(summed(torch.tensor(0 if self.rank else len(data), device=self._device)))
        shared = self._as_tensor(bytes(size) if self.rank else data)
        distributed.broadcast(shared, 0)
        return shared.cpu().numpy().tobytes()

    def everyones[T](self, value: T) -> list[T]:
        """Each rank's `value`, as JSON holds it."""
        if self.count == 1:
            return [value]
        text = msgspec.json.encode(value)
        longest = int(whole_batch(torch.tensor([len(text)], device=self._device)).max())
        texts = whole_batch(self._as_tensor(text.ljust(longest))[None]).cpu().numpy()
        return [msgspec.json.decode(row.tobytes()) for row in texts]

    def first[T](self, value: T) -> T:
        return self.everyones(value)[0]

    def _as_tensor(self, data: bytes) -> Tensor:
        return torch.tensor(np.frombuffer(data, np.uint8), device=self._device)


def _tensors(modules: Iterable[nn.Module], *kinds: str) -> Iterator[Tensor]:
    found = (tensor for module in modules for kind in kinds for tensor in getattr(module, kind)(False))
    return (tensor for tensor in found if not nn.parameter.is_lazy(tensor))
