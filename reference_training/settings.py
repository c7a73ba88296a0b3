"""From a method, a preset and overrides to checked settings."""

import inspect
from dataclasses import MISSING, asdict, fields
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from multiceleba.datasets import published
from multiceleba.errors import UserError, unknown_name
from reference_training import methods
from reference_training.config import PRESETS, Config

if TYPE_CHECKING:
    from reference_training.method import Method

M = TypeVar("M", bound="Method")


def resolve(
    method: type[M], preset: str, overrides: dict[str, Any], data_set: str | None = None
) -> tuple[Config, M]:
    """The preset, then the changes to it by the method, by a published data set, and by the user."""
    shared, own = ({field.name for field in fields(schema)} for schema in (Config, method))
    _check_fields(method, own, shared)
    values = layered(
        preset, method.presets.get(preset, {}), *data_set_layers(data_set, preset, method), overrides
    )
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


def plain_settings(config: Config, method: "Method") -> dict[str, Any]:
    """As JSON holds them."""
    return msgspec.json.decode(msgspec.json.encode(asdict(config) | asdict(method)))


def data_set_layers(data_set: str | None, preset: str, method: type | None) -> list[dict[str, Any]]:
    """Its settings for every method, then those for the built-in method that `method` is or extends."""
    presets = published.find(data_set).presets if data_set else {}
    built_in = [methods.name_of(kind) for kind in getattr(method, "__mro__", ()) if methods.is_built_in(kind)]
    layers = [presets.get(key, {}) for key in [preset, *(f"{preset} {name}" for name in reversed(built_in))]]
    # A method's period between validations suits its own length of training, not the data set's epochs.
    return [{"eval_every": None}, *layers] if layers[0].get("epochs") else layers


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
