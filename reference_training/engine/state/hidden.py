"""State that is not among an object's own attributes: its class's variables, and what its hooks hold."""

from functools import lru_cache, partial
from typing import Any

import torch

from multiceleba._util.user_files import is_users
from reference_training.engine.state import kinds

is_users_module = lru_cache(maxsize=1024)(is_users)


def class_variables(kind: type) -> dict[str, Any]:
    """Those of the user's own classes, without the code."""
    found = {name: part for base in reversed(users_bases(kind)) for name, part in vars(base).items()}
    return {
        name: part
        for name, part in found.items()
        if not name.startswith(("__", "_abc_"))
        and name not in kinds.layout(kind)[1]
        and not hasattr(type(part), "__get__")
        and kinds.kind_of(type(part)) != "rebuilt"  # type: ignore[arg-type]
    }


def set_class_variable(kind: type, name: str, value: Any) -> None:
    if bases := users_bases(kind):
        setattr(next((base for base in bases if name in vars(base)), bases[0]), name, value)


def users_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if is_users_module(base.__module__)]


def hooks_of(value: Any) -> list[Any]:
    """The user's own, on a module, an optimiser or a tensor."""
    if isinstance(value, torch.Tensor):
        tables = [value._backward_hooks, value._post_accumulate_grad_hooks]
    elif isinstance(value, torch.nn.Module | torch.optim.Optimizer):
        tables = [part for name, part in vars(value).items() if name[0] == "_" and name.endswith("_hooks")]
    else:
        return []
    hooks = (hook for table in tables if isinstance(table, dict) for hook in table.values())
    return [hook for hook in hooks if is_users_module(_module_of(hook))]


def _module_of(hook: Any) -> str:
    return getattr(hook.func if isinstance(hook, partial) else hook, "__module__", None) or "builtins"
