"""Tensors and arrays of any kind, as the plain tensors that safetensors holds."""

import io
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reference_training.engine.state.kinds import Node
from reference_training.engine.state.snapshot import Snapshot


def stored_tensors(snapshot: Snapshot) -> dict[str, Tensor]:
    """By their nodes' numbers. The nodes get what else it takes to make them again."""
    stored = {}
    for number, (node, value) in enumerate(zip(snapshot.nodes, snapshot.objects, strict=True)):
        if node.kind == "array" and value.dtype != object:
            np.save(file := io.BytesIO(), value, allow_pickle=False)
            stored[str(number)] = torch.frombuffer(file.getbuffer(), dtype=torch.uint8)
        elif node.kind == "tensor" and not nn.parameter.is_lazy(value):
            dense = value.detach().to_dense()
            stored[str(number)] = torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
            node.data = {
                "device": value.device.type,
                # Fused optimisers walk raw memory, so each slot must be laid out as its parameter is.
                "layout": sorted(range(dense.ndim), key=dense.stride, reverse=True),
                "complex": value.is_complex(),
                "sparse": value.is_sparse,
                "parameter": isinstance(value, nn.Parameter),
                "requires_grad": value.requires_grad and value.is_leaf,
            }
    return stored


def restored_tensor(node: Node, stored: Tensor, origin: Any, device: torch.device) -> Tensor:
    data = node.data
    stored = torch.view_as_complex(stored) if data["complex"] else stored
    device = device if origin is None else origin.device
    saved = torch.empty_permuted(stored.shape, data["layout"], dtype=stored.dtype, device=device).copy_(
        stored
    )
    saved = saved.to_sparse() if data["sparse"] else saved
    if origin is None:
        origin = nn.Parameter(saved, requires_grad=False) if data["parameter"] else saved
    else:
        if nn.parameter.is_lazy(origin):
            origin.materialize(saved.shape)
        if (origin.shape, origin.dtype) != (saved.shape, saved.dtype):
            origin.data = saved
        elif data["sparse"] or 0 not in origin.stride() or not torch.equal(origin, saved):  # Not a broadcast.
            origin.detach().copy_(saved)
    return origin.requires_grad_(data["requires_grad"]) if origin.is_leaf else origin


def loaded_array(stored: Tensor) -> np.ndarray:
    return np.load(io.BytesIO(stored.numpy().tobytes()), allow_pickle=False)


def restored_array(saved: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
    if origin is None or (origin.shape, origin.dtype) != (saved.shape, saved.dtype):
        return saved
    if origin.flags.writeable:
        origin[...] = saved
    return origin
