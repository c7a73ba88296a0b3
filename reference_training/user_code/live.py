"""A hash of a class or a network as it is in memory, where its file, if any, may say something else."""

import dis
import hashlib
import inspect
import pickle
from collections.abc import Container
from functools import cached_property
from types import CodeType, FunctionType, LazyImportType, ModuleType, SimpleNamespace
from typing import Any

import torch

from multiceleba._util.user_files import HIDDEN_IMPORTS, is_users


def live_digest(value: Any) -> tuple[str | None, set[str]]:
    """The hash, or None if some part cannot be described, and the installed packages that it uses."""
    digest = hashlib.sha256()
    describer = _Describer(SimpleNamespace(write=digest.update), protocol=4)
    describer.fast = True  # So that equal values give equal bytes, whether or not they are one object.
    describer.seen, describer.installed = {}, set()
    try:
        describer.dump(value)
    except Exception:  # Objects refuse to be pickled with errors of their own choosing.
        return None, describer.installed
    return digest.hexdigest(), describer.installed


def patches(namespace: type | ModuleType, hashed: Container[str]) -> dict[str, Any]:
    """Its members that are the user's functions, apart from those of the modules that are `hashed`."""

    def is_patch(member: Any) -> bool:
        function = inspect.unwrap((isinstance(member, property) and member.fget) or member)
        homes = (f.__globals__.get("__name__", "") for f in (member, function) if isinstance(f, FunctionType))
        return any(home not in hashed and (not home or is_users(home)) for home in homes)

    return {name: member for name, member in vars(namespace).items() if is_patch(member)}


class _Describer(pickle.Pickler):
    """Pickle describes values, but only names code. Here the user's code is spelt out. Nothing is loaded."""

    seen: dict[Any, int]
    installed: set[str]

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            if value in self.seen:
                return self.seen[value]
            self.seen[value] = len(self.seen)
            return self._function(value) if isinstance(value, FunctionType) else self._namespace(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, torch.Tensor):
            content = value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return (
                str(value.dtype),
                list(value.shape),
                value.requires_grad,
                hashlib.sha256(content.data).digest(),
            )
        if isinstance(value, torch.nn.Module):
            return self._layer(value)
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        return [value.__wrapped__] if "__wrapped__" in dir(value) else None

    def _layer(self, layer: torch.nn.Module) -> Any:
        if layer in self.seen:
            return self.seen[layer]
        self.seen[layer] = len(self.seen)
        # Hooks are numbered by the process.
        return type(layer), {
            name: list(part.values()) if "hook" in name and isinstance(part, dict) else part
            for name, part in vars(layer).items()
        }

    def _namespace(self, value: type | ModuleType) -> Any:
        module = value.__module__ if isinstance(value, type) else value.__name__
        if not self._is_users(module):
            return module, value.__name__
        members = {
            name: _resolved(member)
            for name, member in list(vars(value).items())
            if not name.startswith(("__", "_abc_"))
            or (isinstance(member, FunctionType) and not name.startswith("__annotate"))
        }
        return getattr(value, "__bases__", ()), members

    def _function(self, function: FunctionType) -> Any:
        # A library's decorator keeps the user's function in a cell.
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        if not self._is_users(function.__globals__.get("__name__", "")):
            return function.__module__, function.__qualname__, cells
        used = {}
        for step in _instructions(function.__code__):
            is_name, is_import = step.opname in ("LOAD_GLOBAL", "LOAD_NAME"), step.opname == "IMPORT_NAME"
            if (
                (is_import and self._is_users(step.argval))
                or (is_name and step.argval in ("globals", "eval"))
                or (step.opcode in dis.hasname and step.argval in HIDDEN_IMPORTS)
            ):
                raise pickle.PicklingError("It finds its code only as it runs.")
            if is_name and step.argval in function.__globals__:
                used[step.argval] = _resolved(function.__globals__[step.argval])
        return function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells, used

    def _is_users(self, module: str) -> bool:
        if not module or is_users(module):
            return True
        self.installed.add(module.partition(".")[0])
        return False


def _resolved(value: Any) -> Any:
    """So that a lazy import counts the same before and after its first use."""
    return value.resolve() if isinstance(value, LazyImportType) else value


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*dis.get_instructions(code), *(step for part in inner for step in _instructions(part))]
