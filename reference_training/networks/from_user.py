"""The user's own network: a module, or a function that makes one."""

import copy
import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from multiceleba._util.errors import UserError
from multiceleba._util.user_files import load_function, names_function
from multiceleba.loading.randomness import random_state_kept
from reference_training.networks import hub
from reference_training.networks.factories import Request
from reference_training.networks.pooling import Pooled, trial_images, with_width
from reference_training.networks.tensor_files import packed


def split_model(settings: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Settings in which `model` is a name, and the module or function given in its place, if one was."""
    if not callable(model := settings.get("model")):
        return settings, None
    return settings | {"model": f"module:{getattr(model, '__name__', type(model).__name__)}"}, model


def named_by_user(model: Any) -> Any:
    """The function that a text names. Call it only with what the user gave, never with what a file says."""
    return load_function(model) if isinstance(model, str) and names_function(model) else model


def users_network(name: str, request: Request) -> tuple[nn.Module, int]:
    if not callable(request.given):
        raise UserError(f"For {name}, give a torch module from Python, or a function as FILE.py:FUNCTION.")
    original = request.given if isinstance(request.given, nn.Module) else _made_by(request.given, name)
    try:
        network = copy.deepcopy(original).to("cpu").float()
    except Exception as error:  # It is anyone's code.
        raise _uncopyable(name, error) from error
    if not all(parameter.is_leaf for parameter in network.parameters()):
        raise UserError(f"A copy of {name} cannot be trained, as with TorchScript. Pass the plain module.")
    # On loading there is a blueprint, and the model file has the normalisation.
    backbone = Pooled(network, _normalisation(network) if request.blueprint is None else {}, blueprint={})
    with _OriginalUntouched(original, name):
        return with_width(backbone, name, request.size)


def _normalisation(network: Any) -> dict[str, Any]:
    """timm's models carry theirs, and transformers' know where they came from."""
    if hasattr(network, "pretrained_cfg") or not getattr(network, "name_or_path", ""):
        return getattr(network, "pretrained_cfg", None) or {}
    try:
        return hub.normalisation(str(network.name_or_path))
    except UserError as error:
        cure = "Or give its normalisation: network.pretrained_cfg = {'mean': ..., 'std': ...}"
        raise UserError(f"{error} {cure}") from None


def _made_by(function: Callable[[], Any], name: str) -> nn.Module:
    """The run's seed decides its random numbers, and any seed that it sets ends with it."""
    seed = int(torch.randint(1 << 31, ()))
    try:
        with random_state_kept():
            for set_seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
                set_seed(seed)
            network = function()
    except Exception as error:  # It is anyone's code.
        raise UserError(f"{name}, called without arguments, raised {error!r}. Mend it.") from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{name} must return a torch.nn.Module, not {type(network).__name__}.")
    return network


class _OriginalUntouched(TorchFunctionMode):
    """A copy shares functions with its original, and so every layer and weight that they have captured."""

    def __init__(self, original: nn.Module, name: str) -> None:
        super().__init__()
        self._name = name
        self._tensors = {id(tensor) for tensor in (*original.parameters(), *original.buffers())}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._tensors.intersection(map(id, (*args, *(kwargs or {}).values()))):
            raise UserError(
                f"A copy of {self._name} still uses the original's weights, so it could not be trained or "
                "saved. Replace the lambda or closure that holds them by a method or a module."
            )
        return function(*args, **kwargs or {})


def refuse_unsavable(name: str, request: Request) -> None:
    """Rehearse what a run does later: train, copy, save, and load into a network made anew."""
    with torch.random.fork_rng([]):
        (first, width), (second, _) = (users_network(name, request) for _ in range(2))
        try:
            is_alike = first(trial_images(request.size)).shape[1:] == (width,)
        except Exception as error:  # It is anyone's code.
            raise UserError(f"{name} fails in training mode: {error!r}. Mend its `forward`.") from error
        if not is_alike:
            raise UserError(f"{name} gives features of another shape in training mode. Make them the same.")
        try:
            copy.deepcopy(first)
        except Exception as error:
            raise _uncopyable(name, error) from error
        try:
            second.load_state_dict(safetensors.torch.load(safetensors.torch.save(packed(first.state_dict()))))
        except Exception as error:
            raise UserError(
                f"{name} cannot be saved and loaded ({error!r}). Its state_dict() may hold only tensors."
            ) from error
    if not agree(witness(first, request.size), witness(second, request.size)):
        raise UserError(
            f"{name} would not load again as it was trained: with the same state_dict(), two of them compute "
            "different things. Keep its random or changing tensors with `register_buffer`."
        )


@torch.no_grad()
def witness(backbone: nn.Module, size: int) -> tuple[float, ...]:
    """Some features of a fixed image. They tell whether code that takes the weights is the same network."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        features: Tensor = backbone.eval()(trial_images(size, count=2))[0]
    return tuple(features[:: -(-len(features) // 256)].nan_to_num().tolist())


def agree(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    """Up to the rounding in which machines differ."""
    return len(first) == len(second) and math.dist(first, second) <= 1e-3 * math.hypot(*first) + 1e-6


def _uncopyable(name: str, error: Exception) -> UserError:
    return UserError(
        f"{name} cannot be copied ({error!r}), and training works on copies. Keep no open file, lock or "
        "tensor with a gradient's history as its attribute."
    )
