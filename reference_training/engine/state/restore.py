"""From a snapshot's nodes back to objects."""

import random
import types
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiceleba._util.errors import UserError
from reference_training.engine.state import arrays, hidden, kinds
from reference_training.engine.state.kinds import Node, Value
from reference_training.engine.state.snapshot import State

_LITERALS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "complex": complex,
    "bytes": bytes.fromhex,
    "Path": Path,
    "dtype": lambda name: {str(v): v for v in vars(torch).values() if isinstance(v, torch.dtype)}[name],
}
_ABSENT = object()
"""A function that only the machine that saved had, such as one that saves memory on a CPU."""


class Restorer:
    """What existed when the stage began is filled in place, since others point at it. The rest is made."""

    def __init__(
        self, state: State, nodes: list[Node], tensors: dict[str, torch.Tensor], device: torch.device
    ) -> None:
        self._origins, self._nodes, self._tensors, self._device = state.origins, nodes, tensors, device
        self._made: dict[int, Any] = {}
        self._class = cache(kinds.find_class)
        self._was_on_cpu = all(n.data["device"] == "cpu" for n in nodes if n.kind == "tensor" and n.data)

    def value(self, value: Value) -> Any:
        if not isinstance(value, tuple | list):
            return value
        (number,) = value
        if number not in self._made:
            self._made[number] = self._make(number, self._nodes[number])
            for hook in self._nodes[number].hooks:
                self.value(hook)
        return self._made[number]

    def _make(self, number: int, node: Node) -> Any:
        origin = self._origins.get(node.origin or "")
        if node.kind in ("object", "stateful", "rebuilt"):
            if origin is None and node.origin:
                if node.kind == "rebuilt":
                    return _ABSENT
                raise UserError(f"The checkpoint holds {node.origin}, which the method no longer creates.")
            # It is known before its parts are, since they may point back at it.
            self._made[number] = self._blank(node) if origin is None else origin
            self._fill(self._made[number], node)
            return self._made[number]
        items = [self.value(item) for item in node.items]
        match node.kind:
            case "tensor":
                return self._tensor(number, node, origin) if node.data else origin
            case "array" if str(number) in self._tensors:
                return arrays.restored_array(arrays.loaded_array(self._tensors[str(number)]), origin)
            case "array":
                return arrays.restored_array(np.fromiter(items, object).reshape(node.data), origin)
            case "scalar":
                return np.ndarray((), node.data[0], bytes.fromhex(node.data[1]))[()]
            case "literal":
                return _LITERALS[node.type](node.data)
            case "factory":
                return kinds.FACTORIES[node.data]
            case "device":
                return self._place(node.data) if origin is None else origin
            case "method":
                return _bound(*items) if origin is None else origin
        kind = self._class(node.type) if origin is None else type(origin)
        if node.kind == "generator":
            return _generator(kind, origin, *items)
        if node.kind == "enum" or kind in (range, slice):
            return kind(*items)
        if hasattr(kind, "_fields"):
            return tuple.__new__(kind, items)
        return kind(items)

    def _place(self, saved_on: str) -> torch.device:
        """What a run on a GPU kept on the host stays there."""
        return self._device if saved_on != "cpu" or self._was_on_cpu else torch.device("cpu")

    def _tensor(self, number: int, node: Node, origin: Any) -> torch.Tensor:
        stored, device = self._tensors[str(number)], self._place(node.data["device"])
        tensor = arrays.restored_tensor(node, stored, origin, device)
        if tensor.is_leaf:
            grad = self.value(node.attributes.get("grad"))
            tensor.grad = None if grad is None else grad.to(tensor.device)
        return tensor

    def _blank(self, node: Node) -> Any:
        kind = self._class(node.type)
        base: Any = next((base for base in kind.__mro__ if base in kinds.CONTAINERS), object)
        blank = base.__new__(kind)
        if base is deque:
            deque.__init__(blank, (), node.data)
        return blank

    def _fill(self, target: Any, node: Node) -> None:
        attributes = {name: self.value(part) for name, part in node.attributes.items()}
        items = [self.value(item) for item in node.items]
        if node.kind == "stateful":
            target.load_state_dict(*items)
        elif node.kind == "rebuilt":
            for name, cell in kinds.cells_of(target).items():
                cell.cell_contents = attributes.get(name, cell.cell_contents)
        else:
            _set_attributes(target, attributes)
            _set_items(target, items)
            for name, part in node.class_variables.items():
                hidden.set_class_variable(type(target), name, self.value(part))
            if kinds.has_extra_state(target):
                target.set_extra_state(self.value(node.data))


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    """Past any `__setattr__`, which a frozen dataclass or a module would stand in the way with."""
    for name, part in kinds.attributes_of(target, True).items():
        is_this_machines = isinstance(target, torch.nn.Module) and isinstance(part, types.MethodType)
        if name not in attributes and not is_this_machines:
            object.__delattr__(target, name)
    for name, part in attributes.items():
        if isinstance(getattr(type(target), name, None), types.MemberDescriptorType):
            object.__setattr__(target, name, part)
        elif part is not _ABSENT:
            vars(target)[name] = part


def _set_items(target: Any, items: list[Any]) -> None:
    if isinstance(target, dict):
        target.clear()
        for key, item in zip(items[::2], items[1::2], strict=True):
            target[key] = item
    elif isinstance(target, set):
        target.clear()
        target.update(items)
    elif isinstance(target, list | deque | bytearray):
        target.clear()
        target.extend(items)


def _bound(owner: Any, function: Any) -> Any:
    if isinstance(function, str):
        function = getattr(type(owner), function)
    return types.MethodType(function, owner) if isinstance(function, types.FunctionType) else _ABSENT


def _generator(kind: Any, origin: Any, state: Any) -> Any:
    if issubclass(kind, np.random.Generator):
        return origin or kind(state)
    if issubclass(kind, torch.Generator):
        return (origin or kind(state[0])).set_state(torch.from_numpy(state[1]))
    generator = origin or kind()
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.state = state
    return generator
