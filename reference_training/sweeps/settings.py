"""What `--set` says: a value for every run, or several to try."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from multiceleba._util.errors import UserError, unknown_name
from reference_training.config.augment import augment_setting
from reference_training.config.resolve import resolve
from reference_training.config.schema import Config
from reference_training.engine.method import Method

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


@dataclass(frozen=True)
class Settings:
    fixed: dict[str, Any]
    grid: dict[str, list[Any]]

    @classmethod
    def parse(cls, pairs: Sequence[str], kinds: Sequence[type[Method]], preset: str) -> Settings:
        fixed: dict[str, Any] = {}
        grid: dict[str, list[Any]] = {}
        for name, text in dict(map(_name_and_text, pairs)).items():
            kind = next((kind for kind in kinds if name in _names(kind)), None)
            if kind is None:
                raise unknown_name("setting", name, sorted(set().union(*map(_names, kinds))))
            values = [_value(name, part) for part in _parts(name, text, kind, preset)]
            if len(values) == 1:
                fixed[name] = values[0]
            elif name == "select":
                raise UserError(
                    "Scores by different rules cannot be compared. Run a sweep for each `select`."
                )
            else:
                grid[name] = values
        return cls(fixed, grid)

    def points(self, kind: type[Method]) -> list[dict[str, Any]]:
        """Every combination, without the settings that only other methods have."""
        values = {name: [value] for name, value in self.fixed.items()} | self.grid
        own = {name: values[name] for name in values if name in _names(kind)}
        return [dict(zip(own, point, strict=True)) for point in product(*own.values())]

    def with_fixed(self, fixed: dict[str, Any]) -> Settings:
        return Settings(self.fixed | fixed, {k: v for k, v in self.grid.items() if k not in fixed})


def _name_and_text(pair: str) -> tuple[str, str]:
    name, equals, text = pair.partition("=")
    if not equals or name in ("seed", "benchmark"):
        raise UserError(f"--set takes NAME=VALUE for any setting but seed and benchmark, not {pair!r}.")
    return name.replace("-", "_"), text


def _names(kind: type[Method]) -> set[str]:
    return {field.name for schema in (Config, kind) for field in fields(schema)}


def _parts(name: str, text: str, kind: type[Method], preset: str) -> list[str]:
    """Commas separate values, unless the setting takes the text as it is, as `biases` and paths do."""
    if "," in text and name not in ("model", "label_model", "augment"):
        with suppress(UserError):
            resolve(kind, preset, {name: text})
            return [text]
    parts = [part.strip() for part in _COMMA_OUTSIDE_BRACKETS.split(text)]
    if len(parts) > 1 and not all(parts):
        raise UserError(f"{name}={text} has an empty value. Write the values with commas and no spaces.")
    return parts


def _value(name: str, text: str) -> Any:
    if text.lower() in ("none", "null"):
        return None
    return augment_setting(text) if name == "augment" else text  # Another spelling is the same sweep.
