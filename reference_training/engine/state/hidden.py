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


@lru_cache(maxsize=1024)
def users_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if is_users_module(base.__module__)]


def hooks_of(value: Any) -> list[Any]:
    """The user's own, on a module, an optimiser or a tensor."""
    if isinstance(value, torch.Tensor):
        tables = [value._backward_hooks, value._post_accumulate_grad_hooks]
    elif isinstance(value, torch.nn.Module | torch.optim.Optimizer):
        tables = [vars(value).get(name) for name in _hook_tables(type(value))]  # type: ignore[arg-type]
    else:
        return []
    return [hook for table in tables if table for hook in table.values() if is_users_module(_module_of(hook))]


@lru_cache(maxsize=1024)
def _hook_tables(kind: type) -> list[str]:
    return sorted(name for name in kinds.layout(kind)[1] if name[0] == "_" and name.endswith("_hooks"))


def _module_of(hook: Any) -> str:
    return getattr(hook.func if isinstance(hook, partial) else hook, "__module__", None) or "builtins"
