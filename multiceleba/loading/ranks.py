"""This process's place among those that train together, through `torch.distributed`."""

from importlib import import_module

import torch
from torch import distributed


def joined() -> bool:
    """Whether this process belongs to a process group."""
    return distributed.is_available() and distributed.is_initialized()


# The first optimiser imports this module, whose default arguments keep the group of that moment for ever.
# Its threads would outlive `destroy_process_group`, and one that frees a tensor as Python exits aborts it.
if distributed.is_available() and not joined():
    import_module("torch.distributed.nn")


def rank() -> int:
    """This process's number, from 0."""
    return distributed.get_rank() if joined() else 0


def world_size() -> int:
    """How many processes train together."""
    return distributed.get_world_size() if joined() else 1


def summed(values: torch.Tensor) -> torch.Tensor:
    """The sum of every rank's `values`, without a gradient. Every rank must call this, with one shape."""
    if world_size() == 1:
        return values.detach()
    total = values.detach().clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total)
    return total


def whole_batch(values: torch.Tensor) -> torch.Tensor:
    """Every rank's rows of `values`, end to end. Every rank must call this, with one shape.

    If all ranks compute the same loss from it, the mean of their gradients is that loss's gradient.
    """
    if world_size() == 1:
        return values
    own = values.detach().contiguous()
    parts = [torch.empty_like(own) for _ in range(world_size())]
    distributed.all_gather(parts, own)
    if values.requires_grad:
        parts[rank()] = own + world_size() * (values - own)
    return torch.cat(parts)
