"""Checkpoints of format version 1, whose state is a tree of [kind, content] pairs."""

from functools import partial
from itertools import chain, repeat
from typing import Any

import torch

from multiceleba._util.errors import UserError


def migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """They have one set of chosen weights, which becomes the only candidate so far."""
    progress, parts = dict(fields["progress"]), dict(fields["tree"][1])
    score, step, kept = progress.pop("best_score"), progress["best_step"], []
    if score is not None:
        row = [row for row in progress["history"] if row["step"] == step][-1]
        mean = row.get("unbiased", row.get("balanced")) if row.get("worst") == score else None
        progress["candidates"] = [{"score": score, "mean": mean, "step": step}]
        kept = [[0, parts["best"][1]]]
    tree = [["self", parts["method"]], ["average", parts["average"]], ["kept", ["dict", kept]]]
    return {"progress": progress, "version_1_tree": ["dict", tree]}


def unpack(node: Any, current: Any, tensors: dict[str, torch.Tensor], device: torch.device) -> Any:
    """The saved value. It reuses `current` where it can, since other objects may refer to that."""
    kind, content = node
    inner = partial(unpack, tensors=tensors, device=device)
    match kind:
        case "stateful":
            if current is None:
                raise UserError("This checkpoint lacks what it takes to make a module or optimiser again.")
            state = inner(content, None, device=torch.device("cpu"))
            if isinstance(current, torch.optim.Optimizer):
                _load_optimizer(current, state)
            else:
                current.load_state_dict(state)
            return current
        case "tensor":
            saved = tensors[content]
            if isinstance(current, torch.Tensor) and (current.shape, current.dtype) == (
                saved.shape,
                saved.dtype,
            ):
                current.detach().copy_(saved)
                return current
            return saved.to(device)
        case "array":
            return tensors[content].numpy()
        case "dict":
            items = current if isinstance(current, dict) else {}
            items.update({key: inner(item, items.get(key)) for key, item in content})
            return items
        case "list" | "tuple":
            olds = chain(current if isinstance(current, list | tuple) else (), repeat(None))
            return (list if kind == "list" else tuple)(map(inner, content, olds, strict=False))
    return float(content) if kind == "float" else content if kind == "plain" else current


def _load_optimizer(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    # Which kernel to use is this machine's choice, and not that of the one that saved.
    for saved, own in zip(state["param_groups"], optimizer.param_groups, strict=True):
        saved |= {key: own.get(key) for key in ("fused", "foreach")}
    optimizer.load_state_dict(state)
    # Fused optimisers walk raw memory, so each slot must be laid out as its parameter is.
    for parameter, slots in optimizer.state.items():
        for key, slot in slots.items():
            if isinstance(slot, torch.Tensor) and slot.ndim and slot.shape == parameter.shape:
                slots[key] = torch.empty_like(parameter).copy_(slot)
