"""The biases of a user's table, and its other columns, which may turn out to be biases too."""

from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba._util.names import fold
from multiceleba.benchmark.record import KEPT_PREFIX, Attribute
from multiceleba.datasets.own import continuous, unknown
from multiceleba.datasets.own.columns import Roles, column_named
from multiceleba.datasets.own.labels import encode
from multiceleba.datasets.request import BuildRequest

_RESERVED_NAMES = ("group", "cell", "image_id", "target", "file_name", "split", "person", "file")
_MOST_VALUES = 100  # of a column that was not asked for


def read_attributes(
    raw: pd.DataFrame, roles: Roles, splits: np.ndarray, request: BuildRequest
) -> tuple[tuple[Attribute, ...], dict[str, Any]]:
    """The attributes, and the columns to store. What no attribute holds exactly is kept as it is."""
    rules = _cuts(raw, request.cut, [roles.image, roles.target, roles.split])
    attributes: list[Attribute] = []
    stored: dict[str, Any] = {}
    for original in raw.columns.difference([roles.image, roles.target, roles.split or ""], sort=False):
        is_asked = original in roles.biases or original in rules
        name = f"{original}_label" if original in _RESERVED_NAMES else original
        if not is_asked and (original in roles.people or not fold(original)):
            stored[KEPT_PREFIX + name] = raw[original]
            continue
        column = unknown.without_unknown(raw[original], request.unknown, request.known)
        if is_asked:
            unknown.report(raw[original], column)
        attribute = None
        with nullcontext() if is_asked else suppress(UserError):
            unknown.refuse_doubtful(column, request.known)
            if (rule := rules.get(original) or continuous.usual_cut(column)).lower() != continuous.NO_CUT:
                numbers = continuous.numbers_in(column)
                attribute, codes = continuous.cut(Attribute(name, original, (), cut=rule), numbers, splits)
                stored[continuous.exact_column(attribute)] = numbers
            elif is_asked or _looks_like_a_label(column):
                attribute, codes = encode(column, name)
        if attribute:
            is_incidental = not is_asked and (bool(attribute.cut) or column.hasnans)
            attributes.append(replace(attribute, is_incidental=is_incidental))
            stored[attribute.column] = codes
        else:
            stored[KEPT_PREFIX + name] = raw[original]
    return tuple(attributes), stored


def _cuts(raw: pd.DataFrame, cuts: Collection[str], others: list[str | None]) -> dict[str, str]:
    rules = {}
    for text in cuts:
        name, _, rule = text.rpartition("=")
        if not (name and rule.strip()):
            raise UserError(f"--cut takes age=40,60 for edges, age=q4 for quartiles or age=none, not {text}.")
        if (column := column_named(name, raw)) in others:
            raise UserError(f"--cut is for attributes, and {column} is the target, the image or the split.")
        rules[column] = rule.strip()
    return rules


def _looks_like_a_label(column: pd.Series) -> bool:
    """And not like a note."""
    return column.drop_duplicates().str.lower().nunique() <= min(_MOST_VALUES, len(column) // 4)
