"""Which value of an attribute goes with each class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.record import Attribute
from multiceleba.benchmark.splits import SPLITS, TEST, TRAIN

_ENOUGH_LABELS = (20, 1, 0)
"""In each class, for the next split not to be read. Test's count only for a class that has no others."""


def with_guiding(table: pd.DataFrame, target: Attribute, attribute: Attribute) -> Attribute:
    """Unless they are stated, the guiding values come from training's labels, and if too few from more."""
    if attribute.guiding:
        return attribute
    table = table[["split", "target", attribute.column]]
    trained = np.bincount(table["target"][table["split"] == TRAIN], minlength=len(target.values))
    counts, used = np.zeros((len(target.values), len(attribute.values)), dtype=np.int64), []
    for code, enough in enumerate(_ENOUGH_LABELS):
        own = value_counts(table[table["split"] == code], target, attribute)
        if code == TEST:
            own[counts.any(axis=1)] = 0
        counts += own
        used += [SPLITS[code]] * bool(own.any())
        if counts.any() and (counts.sum(axis=1) >= np.minimum(trained, enough)).all():
            break
    return replace(attribute, guiding=guiding_values(counts), guiding_from=tuple(used))


def guiding_note(biases: Sequence[Attribute]) -> str:
    """Empty if training's labels decided alone."""
    sources = [
        f"{bias.name} from {' and '.join(bias.guiding_from)}"
        for bias in biases
        if bias.guiding_from not in ((), ("train",))
    ]
    return (
        f"With too few training labels, the guiding values come from other splits: {', '.join(sources)}."
        if sources
        else ""
    )


def value_counts(table: pd.DataFrame, target: Attribute, attribute: Attribute) -> np.ndarray:
    """How many rows each class (rows) is known to have with each of the attribute's values (columns)."""
    classes, values = (table[column].to_numpy(dtype=np.int64) for column in ("target", attribute.column))
    rows, columns = len(target.values), len(attribute.values)
    pairs = (classes * columns + values)[values != UNKNOWN]
    return np.bincount(pairs, minlength=rows * columns).reshape(rows, columns)


def guiding_values(counts: np.ndarray) -> tuple[int, ...]:
    """Each class's majority value, from `value_counts`.

    With two classes and two values, class 1 takes the value that is more common in it than in class 0.
    That is the same rule where the majorities differ, and still tells the classes apart where they do not.
    """
    if counts.shape == (2, 2):
        more_ones = int(counts[1, 1] * counts[0].sum() > counts[0, 1] * counts[1].sum())
        return 1 - more_ones, more_ones
    return tuple(counts.argmax(axis=1).tolist()) if counts.size else (0,) * len(counts)
