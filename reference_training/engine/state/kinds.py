"""The kinds of object that a checkpoint can hold, and the parts of each."""

import io
import logging
import random
import re
import sys
import threading
import types
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torch.utils.hooks import RemovableHandle

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Benchmark, Split
from reference_training.data.split import Examples
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware

Value = bool | int | float | str | tuple[int] | None
"""Itself, or the number of a node."""


@dataclass
class Node:
    """One object. It is stored once, however many others point at it."""

    kind: str
    type: str
    origin: str | None = None
    """Where it was when the stage began, if it existed then. Resuming then fills it in place."""
    items: list[Value] = field(default_factory=list)
    attributes: dict[str, Value] = field(default_factory=dict)
    data: Any = None
    class_variables: dict[str, Value] = field(default_factory=dict)
    hooks: list[Value] = field(default_factory=list)


CONTAINERS = (OrderedDict, defaultdict, dict, list, set, deque, bytearray, types.SimpleNamespace)
GENERATORS = (
    np.random.Generator,
    np.random.BitGenerator,
    np.random.RandomState,
    random.Random,
    torch.Generator,
)
FACTORIES = {kind.__name__: kind for kind in (int, float, bool, str, Counter, *CONTAINERS)}
"""The classes that may themselves be values, as a defaultdict's factory is."""

_KINDS: dict[str, Any] = {
    "enum": Enum,
    "tensor": torch.Tensor,
    "array": np.ndarray,
    "scalar": np.generic,
    "literal": (int, float, complex, bytes, PurePath, torch.dtype),
    "tuple": (tuple, frozenset, range, slice),
    "generator": GENERATORS,
    "method": types.MethodType,
    "rebuilt": (
        *(Context, Examples, Hardware, Benchmark, Split, Dataset, DataLoader, RemovableHandle),
        *(torch.device, torch.memory_format, torch.layout, np.dtype, re.Pattern, logging.Logger),
        *(type, types.ModuleType, types.FunctionType, partial, weakref.ref, types.EllipsisType),
        *(type(threading.Lock()), type(threading.RLock())),
    ),
    "opaque": io.IOBase,
}
# Hooks are numbered by the process, and a scheduler or the compiler wraps what is called.
_PLUMBING = {
    nn.Module: {name for name in vars(nn.Module()) if "hook" in name}
    | {"_compiled_call_impl", "_initialize_hook", "_load_hook"},
    torch.optim.Optimizer: {"step"}
    | {f"_optimizer_{time}_hooks" for time in ("step_pre", "step_post", "state_dict_pre", "state_dict_post")}
    | {f"_optimizer_load_state_dict_{time}_hooks" for time in ("pre", "post")},
}


@lru_cache(maxsize=1024)
def kind_of(kind: type) -> str:
    for name, members in _KINDS.items():
        if issubclass(kind, members):
            return name
    is_compiled = kind.__module__.startswith(("torch.jit", "torch._dynamo"))
    if hasattr(kind, "load_state_dict") and (is_compiled or not issubclass(kind, tuple(_PLUMBING))):
        return "stateful"
    if shows_all_state(kind):
        return "object"
    return "rebuilt" if any("__call__" in vars(base) for base in kind.__mro__) else "opaque"


def shows_all_state(kind: type) -> bool:
    """A class that is written in C can hold more than its attributes and items."""
    return all(
        base in (object, *CONTAINERS)
        or not (_is_fixed(base) or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType))
        for base in kind.__mro__
    )


def _is_fixed(kind: type) -> bool:
    immutable_type = 1 << 8
    return bool(kind.__flags__ & immutable_type)


def attributes_of(value: Any, is_rebuilt: bool) -> dict[str, Any]:
    """If resuming creates the object anyway, without those that are best left as they are created."""
    kind: type = type(value)
    slots, left_out = layout(kind)
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    found |= getattr(value, "__dict__", {})
    return {name: part for name, part in found.items() if name not in left_out} if is_rebuilt else found


@lru_cache(maxsize=1024)
def layout(kind: type) -> tuple[list[str], set[str]]:
    """Its slots, and the attributes that are not saved."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    slots = [name for name, m in members if isinstance(m, types.MemberDescriptorType) and name != "__dict__"]
    plumbing = (names for base, names in _PLUMBING.items() if issubclass(kind, base))
    return slots, set().union(*plumbing, *(vars(base).get("not_saved", ()) for base in kind.__mro__))


def cells_of(function: Any) -> dict[str, types.CellType]:
    """The variables that a function has captured, unless it is one of torch's wrappers."""
    if not isinstance(function, types.FunctionType) or function.__globals__.get("__name__", "").startswith(
        "torch."
    ):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if cell != types.CellType()}


def has_extra_state(value: Any) -> bool:
    return isinstance(value, nn.Module) and type(value).get_extra_state is not nn.Module.get_extra_state


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def can_create(kind: type) -> bool:
    """A file must not be able to conjure up objects that act on the system, or when they are collected."""
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    is_data = kind in FACTORIES.values() or issubclass(
        kind, (tuple, frozenset, range, slice, Enum, *GENERATORS)
    )
    return (is_data or not is_standard or hasattr(kind, "__dataclass_fields__")) and not hasattr(
        kind, "__del__"
    )


def find_class(name: str) -> Any:
    """Among the classes that exist already: nothing is imported. The latest definition counts."""
    found, waiting, seen = None, deque([object]), set()
    while waiting:
        for kind in type.__subclasses__(waiting.popleft()):
            if id(kind) not in seen:
                seen.add(id(kind))
                waiting.append(kind)
                found = kind if name_of(kind) == name else found
    if found is None or not can_create(found):
        raise UserError(f"The checkpoint holds a {name}, which the method's code does not define.")
    return found
