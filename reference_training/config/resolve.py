"""From a method, a preset and overrides to checked settings."""

import os
from dataclasses import asdict, fields, replace
from typing import Any, TypeVar

import msgspec

from multiceleba._util.errors import UserError, unknown_name
from multiceleba._util.names import listed
from multiceleba.datasets import published
from reference_training.config.augment import augment_setting
from reference_training.config.schema import PRESETS, Config

M = TypeVar("M")


def resolve(
    method: type[M], preset: str, overrides: dict[str, Any], data_set: str | None = None
) -> tuple[Config, M]:
    """The preset, then the changes to it by the method's class, by a published data set, and by the user."""
    kind: Any = method
    kind.check_fields()
    shared, own = ({field.name for field in fields(schema)} for schema in (Config, kind))
    by_data_set = data_set_layers(data_set, preset, *kind.preset_keys(preset))
    overrides = {name: _plain(name, value) for name, value in overrides.items()}
    values = layered(preset, kind.presets.get(preset, {}), *by_data_set, overrides)
    if unknown := sorted(values.keys() - shared - own):
        raise unknown_name(f"setting of {method.__name__}", unknown[0], sorted(shared | own))
    augment = augment_setting(values.pop("augment", None))
    try:  # Not strict, so that text is read as each setting's own type.
        config = msgspec.convert(
            {name: values[name] for name in shared & values.keys()}, Config, strict=False
        )
        instance = msgspec.convert({name: values[name] for name in own & values.keys()}, method, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"A setting is wrong: {str(error).replace('$.', '')}") from None
    if (config.epochs is None) == (config.steps is None):
        raise UserError("Give the length of training as either epochs or steps.")
    return replace(config, augment=augment), instance


def plain_settings(config: Config, method: Any) -> dict[str, Any]:
    """As JSON holds them."""
    return msgspec.json.decode(msgspec.json.encode(asdict(config) | asdict(method)))


def data_set_layers(data_set: str | None, *keys: str) -> list[dict[str, Any]]:
    """Its presets of these names. The first is for every method."""
    presets = published.find(data_set).presets if data_set else {}
    layers = [presets.get(key, {}) for key in keys]
    # A method's period between validations suits its own length of training, not the data set's epochs.
    return [{"eval_every": None}, *layers] if layers[0].get("epochs") else layers


def _plain(name: str, value: Any) -> Any:
    """Paths, NumPy's numbers, and lists as text or as biases, in the forms that the schema has."""
    if name == "biases" and value is not None:
        return ",".join(listed(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return listed(value[1:-1].replace('"', ""))
    return value.item() if getattr(value, "shape", None) == () else value


def layered(preset: str, *changes: dict[str, Any]) -> dict[str, Any]:
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    values: dict[str, Any] = {}
    for layer in (PRESETS[preset], *changes):
        if layer.get("steps") or layer.get("epochs"):  # Either one replaces the other.
            values |= {"steps": None, "epochs": None}
        values |= layer
    return values
