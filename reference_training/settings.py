"""From a method, a preset and overrides to checked settings."""

import inspect
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from multiceleba.errors import UserError, unknown_name
from reference_training.config import PRESETS, Config

if TYPE_CHECKING:
    from reference_training.method import Method

M = TypeVar("M", bound="Method")


def resolve(method: type[M], preset: str, overrides: dict[str, Any]) -> tuple[Config, M]:
    """The preset, then the method's changes to it, then the user's."""
    shared, own = ({field.name for field in fields(schema)} for schema in (Config, method))
    _check_fields(method, own, shared)
    values = layered(preset, method.presets.get(preset, {}), overrides)
    if unknown := sorted(values.keys() - shared - own):
        raise unknown_name(f"setting of {method.__name__}", unknown[0], sorted(shared | own))
    try:
        config = msgspec.convert({name: values[name] for name in shared & values.keys()}, Config)
        instance = msgspec.convert({name: values[name] for name in own & values.keys()}, method)
    except msgspec.ValidationError as error:
        raise UserError(f"A setting is wrong: {str(error).replace('$.', '')}") from None
    if (config.epochs is None) == (config.steps is None):
        raise UserError("Give the length of training as either epochs or steps.")
    return config, instance


def _check_fields(method: type["Method"], own: set[str], shared: set[str]) -> None:
    from reference_training.method import Method

    if clash := own & (shared | {*dir(Method), "context", "data", "device", "out", "root", "preset"}):
        raise UserError(f"{method.__name__} has a setting named {clash.pop()}, which is taken. Rename it.")
    declared = {name for name, kind in inspect.get_annotations(method).items() if "ClassVar" not in str(kind)}
    if declared - own or any(f.default is MISSING and f.default_factory is MISSING for f in fields(method)):
        raise UserError(f"To have settings, {method.__name__} needs @dataclass and a default for each field.")


def layered(preset: str, *changes: dict[str, Any]) -> dict[str, Any]:
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    values: dict[str, Any] = {}
    for layer in (PRESETS[preset], *changes):
        if layer.get("steps") or layer.get("epochs"):  # Either one replaces the other.
            values |= {"steps": None, "epochs": None}
        values |= layer
    return values
