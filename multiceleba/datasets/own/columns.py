"""What each column of a user's table is for."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from multiceleba._util.errors import UserError, unknown_name
from multiceleba._util.names import ID_COLUMNS, IMAGE_ENDING, fold
from multiceleba.benchmark.splits import SPLIT_CODES
from multiceleba.datasets.people import PERSON_COLUMN
from multiceleba.datasets.request import NO_PEOPLE, BuildRequest

_IMAGE_NAMES = (*ID_COLUMNS[:-3], "imageindex", "dicomid", "isicid", "md5hash", *ID_COLUMNS[-3:])
SPLIT_FLAGS = {
    **dict.fromkeys(["istrain", "istraining", "istrainingimage"], ("test", "train")),
    **dict.fromkeys(["isval", "isvalid", "isvalidation"], ("train", "val")),
    "istest": ("train", "test"),
}
"""Columns of yes or no, with the split that no and yes stand for."""
_SPLIT_NAMES = ("split", "partition")
_HELD_OUT = re.compile("test|^e?val|holdout|heldout|external")
_TARGET_NAMES = ("target", "label", "class", "y")
_ROWS_INSPECTED = 100


@dataclass(frozen=True)
class Roles:
    """Each as the table spells it."""

    image: str
    target: str
    split: str | None
    biases: list[str]
    people: list[str]


def is_known_name(request: BuildRequest, folded: str) -> bool:
    """Such names tell a header from other lines."""
    named = map(
        fold, filter(None, [*request.bias_names, request.target, request.person_column, request.image])
    )
    return folded in {*_IMAGE_NAMES, *_SPLIT_NAMES, *_TARGET_NAMES, *named} or bool(
        PERSON_COLUMN.fullmatch(folded)
    )


def find_roles(
    table: pd.DataFrame, with_images: Collection[str], request: BuildRequest, origin: str
) -> Roles:
    biases = [column_named(name, table) for name in request.bias_names]
    free = {fold(column): column for column in table.columns if column not in biases}
    targets = [free[name] for name in _TARGET_NAMES if name in free]
    if request.target:
        targets = [column_named(request.target, table)]
    if not targets:
        raise UserError(
            f"{origin} has no target column. Choose one with --target: {', '.join(table.columns)}."
        )
    if len(targets) > 1:
        raise UserError(f"In {origin}, the target could be {' or '.join(targets)}. Choose one with --target.")
    free.pop(fold(targets[0]), None)
    has_people = request.person != NO_PEOPLE
    people = [column for name, column in free.items() if has_people and PERSON_COLUMN.fullmatch(name)]
    if request.person_column and (named := column_named(request.person_column, table)) not in people:
        people.append(named)
    image = column_named(request.image, table) if request.image else _image(table, free, with_images, origin)
    return Roles(image, targets[0], _split(table, free, origin), biases, people)


def column_named(name: str, table: pd.DataFrame) -> str:
    if found := [column for column in table.columns if fold(column) == fold(name)]:
        return found[0]
    raise unknown_name("column", name, table.columns)


def _image(table: pd.DataFrame, free: dict[str, str], with_images: Collection[str], origin: str) -> str:
    """Beside the files' names, `image_id` is often a bare key."""
    named = [free[name] for name in _IMAGE_NAMES if name in free]
    head = table.head(_ROWS_INSPECTED)
    files = [c for c in free.values() if any(IMAGE_ENDING.search(str(text).lower()) for text in head[c])]
    found = list(with_images) or files or named
    if not found:
        raise UserError(f"{origin} has no image column. Choose one with --image: {', '.join(table.columns)}.")
    found = [column for column in named if column in found][:1] or found
    if found[0] not in named:  # Images inside may be masks, beside the paths of the real ones.
        found = list(dict.fromkeys(found + files))
    if len(found) > 1:
        raise UserError(f"In {origin}, the images could be {' or '.join(found)}. Choose with --image.")
    return found[0]


def _split(table: pd.DataFrame, free: dict[str, str], origin: str) -> str | None:
    """By its name, or else by its values: to overlook one would mix a user's test rows into training."""
    if named := [free[name] for name in _SPLIT_NAMES if name in free]:
        return named[0]
    found = [free[name] for name in SPLIT_FLAGS if name in free]
    for column in free.values():
        values = table[column].dropna().unique()
        if len(values) <= 2 * len(SPLIT_CODES) and _are_splits(list(map(fold, values))):
            found.append(column)
    if len(found) > 1:
        raise UserError(f"In {origin}, the split could be {' or '.join(found)}. Name one of them split.")
    return next(iter(found), None)


def _are_splits(values: list[str]) -> bool:
    """Also in spellings that are then refused, such as `train` beside `holdout`."""
    trained = [value for value in values if value.startswith("train")]
    is_held = any(_HELD_OUT.search(value) for value in values if value not in trained)
    return (bool(trained) and is_held) or len(set(map(SPLIT_CODES.get, values)) - {None}) > 1
