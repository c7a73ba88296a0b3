"""Saving and restoring all that a stage needs to go on, as safetensors."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    format_version: int = FORMAT_VERSION

    @property
    def total_steps(self) -> int:
        return self.earlier_steps + self.step


def save(path: Path, state: Mapping[str, Any], progress: Progress) -> None:
    """Of `state`, tensors, modules and optimisers are saved, and anything else is passed over."""
    tensors = {
        f"{name}/{key}": tensor for name, part in state.items() for key, tensor in _tensors(part).items()
    }
    write_tensors(path, tensors, progress)


def restore(path: Path, state: Mapping[str, Any]) -> Progress:
    try:
        tensors, record = read_tensors(path)
    except UserError:
        raise UserError(f"{path} is damaged. Delete it, and the run repeats that stage.") from None
    progress = from_versioned_json(record, Progress, FORMAT_VERSION, path)
    parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        name, _, rest = key.partition("/")
        parts[name][rest] = tensor
    for name, saved in parts.items():
        _load(state[name], saved)
    return progress


def _tensors(part: Any) -> dict[str, torch.Tensor]:
    if isinstance(part, torch.Tensor):
        return {"": part}
    if isinstance(part, torch.nn.Module):
        return part.state_dict()
    if isinstance(part, torch.optim.Optimizer):
        slots = part.state_dict()["state"]
        return {
            f"{index}.{key}": torch.as_tensor(v)
            for index in slots
            for key, v in slots[index].items()
            if v is not None
        }
    return {}


def _load(part: Any, saved: dict[str, torch.Tensor]) -> None:
    if isinstance(part, torch.Tensor):
        part.detach().copy_(saved[""])
    elif isinstance(part, torch.nn.Module):
        part.load_state_dict(saved)
    else:
        parameters = [parameter for group in part.param_groups for parameter in group["params"]]
        slots: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, tensor in saved.items():
            index, _, key = name.partition(".")
            like = parameters[int(index)]
            # Fused optimisers walk raw memory, so a slot must be laid out as its parameter is.
            slots[int(index)][key] = (
                torch.empty_like(like).copy_(tensor) if tensor.shape == like.shape else tensor
            )
        part.load_state_dict({"state": slots, "param_groups": part.state_dict()["param_groups"]})
