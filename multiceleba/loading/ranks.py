"""This process's place among those that train together, through `torch.distributed`."""

import torch
from torch import distributed


def joined() -> bool:
    """Whether this process belongs to a process group."""
    return distributed.is_available() and distributed.is_initialized()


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
