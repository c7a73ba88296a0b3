"""Saving and restoring all that a stage needs to go on, as safetensors."""

from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiceleba.errors import UserError
from multiceleba.files import from_versioned_json
from reference_training.models import read_tensors, write_tensors

FORMAT_VERSION = 1


@dataclass
class Progress:
    step: int = 0
    """Steps done in the current stage."""
    earlier_steps: int = 0
    """Steps done in the stages before it."""
    stopped: bool = False
    """Whether patience ended the current stage."""
    loss_sum: float = 0.0
    loss_steps: int = 0
    """The steps since the last row of `history`, which `loss_sum` covers."""
    history: list[dict[str, float]] = field(default_factory=list)
    best_score: float | None = None
    best_step: int = 0

    @property
    def total_steps(self) -> int:
        return self.earlier_steps + self.step


@dataclass(frozen=True)
class _Record:
    progress: Progress
    tree: Any
    """The state's structure and plain values, as [kind, content] pairs. Tensors are named by number."""
    format_version: int = FORMAT_VERSION


def save(path: Path, state: dict[str, Any], progress: Progress) -> None:
    """Save tensors, arrays, numbers, anything with a `state_dict`, and lists and dicts of them."""
    tensors: dict[str, torch.Tensor] = {}
    tree = _pack(state, tensors)
    write_tensors(path, tensors, _Record(progress, tree))


def restore(path: Path, state: dict[str, Any], device: torch.device) -> Progress:
    """Put what was saved back into `state`, in place."""
    try:
        tensors, text = read_tensors(path)
    except UserError:
        raise UserError(f"{path} is damaged. Delete it, and the run repeats that stage.") from None
    record = from_versioned_json(text, _Record, FORMAT_VERSION, path)
    # Tensors that still pointed into the file would keep Windows from replacing it.
    _unpack(record.tree, state, {name: tensor.clone() for name, tensor in tensors.items()}, device)
    return record.progress


def _pack(value: Any, tensors: dict[str, torch.Tensor]) -> tuple[str, Any]:
    if hasattr(value, "load_state_dict"):
        return "stateful", _pack(value.state_dict(), tensors)
    if isinstance(value, torch.Tensor | np.ndarray):
        name = str(len(tensors))
        tensors[name] = value if isinstance(value, torch.Tensor) else torch.tensor(value.copy())
        return "tensor" if isinstance(value, torch.Tensor) else "array", name
    if isinstance(value, dict):
        items = ((_from_numpy(key), item) for key, item in value.items())
        return "dict", [(key, _pack(item, tensors)) for key, item in items if isinstance(key, str | int)]
    if type(value) in (list, tuple):
        return type(value).__name__, [_pack(item, tensors) for item in value]
    value = _from_numpy(value)
    if isinstance(value, float):
        return "float", repr(value)  # JSON has no infinity.
    return ("plain", value) if isinstance(value, str | int | None) else ("unsaved", None)


def _from_numpy(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _unpack(node: Any, current: Any, tensors: dict[str, torch.Tensor], device: torch.device) -> Any:
    """The saved value. It reuses `current` where it can, since other objects may refer to that."""
    kind, content = node
    unpack = partial(_unpack, tensors=tensors, device=device)
    match kind:
        case "stateful":
            if current is None:
                raise UserError(
                    "To resume, a method must create its modules and optimisers before each stage."
                )
            state = unpack(content, None, device=torch.device("cpu"))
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
            items.update({key: unpack(item, items.get(key)) for key, item in content})
            return items
        case "list" | "tuple":
            olds = chain(current if isinstance(current, list | tuple) else (), repeat(None))
            return (list if kind == "list" else tuple)(map(unpack, content, olds))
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
