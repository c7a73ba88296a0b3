"""The one walk over a method's state. It serves to save it, to check it and to find its optimisers."""

import math
import random
import types
from collections import deque
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from multiceleba._util.errors import UserError
from reference_training.engine.state import hidden, kinds
from reference_training.engine.state.kinds import Node, Value


class State:
    """Made as a stage begins. A resumed run gets this far by itself, so what exists now will exist then."""

    def __init__(self, roots: dict[str, Any]) -> None:
        """The root "self" is the method."""
        self.roots = roots
        first = Snapshot(roots, None)
        self.origins = first.by_path
        self._paths = {id(value): path for path, value in reversed(self.origins.items())}
        self._hooks = first.hooks
        self._take_stock(first)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.roots, self._paths)

    def check(self) -> None:
        """Refuse what has appeared since and could not be restored, and find the optimisers anew."""
        snapshot = self.snapshot()
        for path, hooks in snapshot.hooks.items():
            if hooks != self._hooks.get(path, hooks):
                raise UserError(
                    f"The method's {path} gained or lost a hook during training, which a resumed run could "
                    "not repeat. Register it in `setup()` or between stages, and switch it with a flag."
                )
        self._take_stock(snapshot)

    def _take_stock(self, snapshot: Snapshot) -> None:
        self.optimizers = [value for value in snapshot.objects if isinstance(value, torch.optim.Optimizer)]
        self.modules = [value for value in snapshot.objects if isinstance(value, torch.nn.Module)]
        self._outline = self._current_outline()

    def has_visibly_changed(self) -> bool:
        """Whether, since the last check, an attribute has come or changed its type, or is a new optimiser."""
        return self._current_outline() != self._outline

    def _current_outline(self) -> list[Any]:
        parts = vars(self.roots["self"]).values()
        return [part if isinstance(part, torch.optim.Optimizer) else type(part) for part in parts]


class Snapshot:
    """Refuses what could not be restored. It copies no tensor or array, and does not wait for the device."""

    def __init__(self, roots: dict[str, Any], origins: dict[int, str] | None) -> None:
        self.nodes: list[Node] = []
        self.objects: list[Any] = []
        """One for each node."""
        self.by_path: dict[str, Any] = {}
        self.hooks: dict[str, list[Any]] = {}
        """The user's hooks on each object that existed when the stage began."""
        self._origins = origins
        self._numbers: dict[int, int] = {}
        self._in_state_dict = False
        self.roots = {name: self._add(value, name) for name, value in roots.items()}

    def _add(self, value: Any, path: str) -> Value:
        if _is_plain(value):
            return value
        self.by_path[path] = value
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.nodes)
            kind: type = type(value)
            node = Node(kinds.kind_of(kind), kinds.name_of(kind))
            if node.kind == "rebuilt" or not self._in_state_dict:
                node.origin = path if self._origins is None else self._origins.get(id(value))
            if node.kind == "stateful" and not node.origin:  # There will be nothing to load its state into.
                node.kind = "object" if kinds.shows_all_state(kind) else "rebuilt"
            self.nodes.append(node)
            self.objects.append(value)
            self._describe(node, value, path)
            if not self._in_state_dict:
                self._describe_hidden(node, value, path)
        return (self._numbers[id(value)],)

    def _describe(self, node: Node, value: Any, path: str) -> None:
        items: Any = ()
        attributes: dict[str, Any] = {}
        match node.kind:
            case "literal":
                node.data = value.hex() if isinstance(value, bytes) else str(value)
                node.type = "Path" if isinstance(value, PurePath) else type(value).__name__
            case "enum":
                items = [value.value]
            case "scalar":
                node.data = value.dtype.str, value.tobytes().hex()
            case "array" if type(value) in (np.ndarray, np.memmap):
                node.data = value.shape
                items = value.ravel() if value.dtype == object else ()
            case "tensor" if value.layout in (torch.strided, torch.sparse_coo) and not value.is_quantized:
                attributes = {"grad": value.grad} if value.is_leaf else {}
            case "tuple":
                items = (value.start, value.stop, value.step) if isinstance(value, range | slice) else value
            case "generator" if not isinstance(value, random.SystemRandom):
                items = [_generator_state(value)]
            case "method":
                name = getattr(value, "__name__", "")
                is_own = getattr(type(value.__self__), name, None) is value.__func__
                items = [value.__self__, name if is_own else value.__func__]
            case "stateful":
                attributes = {
                    name: part
                    for name, part in kinds.attributes_of(value, True).items()
                    if isinstance(part, torch.optim.Optimizer)
                }
            case "object" if node.origin or kinds.can_create(type(value)):
                attributes = kinds.attributes_of(value, bool(node.origin))
                items = value if isinstance(value, list | set | deque | bytearray) else ()
                node.data = value.maxlen if isinstance(value, deque) else None
            case "rebuilt" if isinstance(value, type) and value in kinds.FACTORIES.values():
                node.kind, node.data = "factory", value.__name__
            case "rebuilt" if isinstance(value, torch.device):
                node.kind, node.data = "device", value.type
            case "rebuilt" if node.origin:
                attributes = _captured(value)
            case _:
                raise _refusal(value, path, is_late=node.kind in ("rebuilt", "object"))
        node.items = [self._add(item, f"{path}[{place}]") for place, item in enumerate(items)]
        if node.kind == "object" and isinstance(value, dict):
            for place, (key, item) in enumerate(value.items()):
                inside = f"{path}[{key!r}]" if _is_plain(key) else f"{path}[key {place}]"
                node.items += [self._add(key, f"{inside}.key"), self._add(item, inside)]
        node.attributes = {name: self._add(part, f"{path}.{name}") for name, part in attributes.items()}
        if node.kind == "stateful":
            node.items = [self._add_copy(value.state_dict(), f"{path}.state_dict()")]
        elif kinds.has_extra_state(value):
            node.data = self._add_copy(value.get_extra_state(), f"{path}.get_extra_state()")

    def _describe_hidden(self, node: Node, value: Any, path: str) -> None:
        if node.kind == "object":
            for name, part in hidden.class_variables(type(value)).items():
                node.class_variables[name] = self._add(part, f"{path}.__class__.{name}")
        if node.origin:
            hooks = self.hooks[node.origin] = hidden.hooks_of(value)
            node.hooks = [self._add(hook, f"{path}[hook {place}]") for place, hook in enumerate(hooks)]

    def _add_copy(self, state: Any, path: str) -> Value:
        """An object that loads its own state expects to be handed a copy, and not its own parts."""
        outer = self._numbers, self._in_state_dict
        self._numbers, self._in_state_dict = {}, True
        added = self._add(state, path)
        self._numbers, self._in_state_dict = outer
        return added


def _is_plain(value: Any) -> bool:
    """Whether JSON holds it exactly."""
    kind = type(value)
    if kind is float:
        return math.isfinite(value)
    return value is None or kind is str or kind is bool or (kind is int and abs(value) < 1 << 63)


def _generator_state(generator: Any) -> Any:
    match generator:
        case np.random.Generator():
            return generator.bit_generator
        case np.random.BitGenerator():
            return generator.state
        case np.random.RandomState():
            return generator.get_state(legacy=False)
        case torch.Generator():
            return str(generator.device), generator.get_state().numpy()
    return generator.getstate()


def _captured(function: Any) -> dict[str, Any]:
    """A function is rebuilt, but the objects that it works on can change."""
    if isinstance(function, partial):
        return {"func": function.func, "args": function.args, "keywords": function.keywords}
    if isinstance(function, types.BuiltinMethodType | types.MethodWrapperType):
        owner = function.__self__
        is_stateless = type(owner).__name__ in ("PyCapsule", "module") or "pybind11" in type(owner).__name__
        return {} if is_stateless else {"__self__": owner}
    return {name: cell.cell_contents for name, cell in kinds.cells_of(function).items()}


def _refusal(value: Any, path: str, is_late: bool) -> UserError:
    cure = "Create it in `setup()`" if is_late else "Keep its state as numbers, arrays or tensors"
    return UserError(
        f"The method's {path} is a {type(value).__name__}{' made during training' if is_late else ''}, which "
        f"a resumed run could not restore. {cure} or, if the result does not depend on it, hold it "
        "in an attribute that its class's `not_saved` names."
    )
