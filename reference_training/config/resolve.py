"""From a method, a preset and overrides to checked settings."""

import os
from dataclasses import asdict, fields, replace
from typing import Any

import msgspec

from multiceleba._util.errors import UserError, unknown_name
from multiceleba._util.names import listed
from multiceleba.datasets import published
from reference_training.config.augment import augment_setting
from reference_training.config.earlier_run import with_earlier_run
from reference_training.config.schema import PRESETS, Config


def resolve[M](
    method: type[M], preset: str, overrides: dict[str, Any], data_set: str | None = None
) -> tuple[Config, M]:
    """The preset, then the changes to it by the method's class, by a published data set, and by the user."""
    kind: Any = method
    kind.check_fields()
    shared, own = ({field.name for field in fields(schema)} for schema in (Config, kind))
    overrides = with_earlier_run({name: _plain(name, value) for name, value in overrides.items()})
    values = layered(*preset_layers(preset, kind, data_set), overrides)
    if not (values.get("pretrained", True) or values.get("weights") or "frozen" in overrides):
        values["frozen"] = 0.0  # A preset freezes only weights that have been trained.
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
    if config.features and (config.flip or config.shift or config.crop_area < 1 or augment):
        raise UserError("Cached features cannot be augmented. Leave out flip, shift, crop_area and augment.")
    is_untrained = not (config.pretrained or config.weights or "pretrained" in overrides)
    if config.features and is_untrained and "benchmark" in overrides:  # Without one, only defaults are asked.
        raise UserError(
            f"Cached features need a trained backbone, and on {data_set} the usual one has seen the images. "
            "Pass --weights with a run on it, or allow pretrained weights with --pretrained."
        )
    return replace(config, augment=augment), instance


def plain_settings(config: Config, method: Any) -> dict[str, Any]:
    """As JSON holds them."""
    return msgspec.json.decode(msgspec.json.encode(asdict(config) | asdict(method)))


def preset_layers(preset: str, method: Any, data_set: str | None) -> list[dict[str, Any]]:
    """The preset, then the changes to it by the method's class, if any, and by a published data set."""
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)

    def general(name: str) -> list[dict[str, Any]]:
        return [PRESETS[name], method.presets.get(name, {}) if method else {}]

    def by_data_set(name: str) -> list[dict[str, Any]]:
        presets = published.find(data_set).presets if data_set else {}
        layers = [presets.get(key, {}) for key in (name, *(method.preset_keys(name) if method else ()))]
        # A method's period between validations suits its own length of training, not the data set's epochs.
        return [{"eval_every": None}, *layers] if layers[0].get("epochs") else layers

    if preset == "sprint":  # It cuts quick short, and keeps what a method or a data set changes in that.
        (quick, own_quick), (sprint, own_sprint) = general("quick"), general(preset)
        return [quick, sprint, own_quick, own_sprint, *by_data_set("quick"), *by_data_set(preset)]
    if preset == "features":  # Who may choose by which labels does not depend on the inputs.
        selects = [
            {"select": q["select"]} for q in (*general("quick"), *by_data_set("quick")) if "select" in q
        ]
        return [*selects, *general(preset), *by_data_set(preset)]
    return [*general(preset), *by_data_set(preset)]


def _plain(name: str, value: Any) -> Any:
    """Paths, NumPy's numbers, and lists as text or as biases, in the forms that the schema has."""
    if name == "biases" and value is not None:
        return ",".join(listed(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return listed(value[1:-1].replace('"', ""))
    return value.item() if getattr(value, "shape", None) == () else value


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for layer in layers:
        if layer.get("steps") or layer.get("epochs"):  # Either one replaces the other.
            values |= {"steps": None, "epochs": None}
        values |= layer
    return values
