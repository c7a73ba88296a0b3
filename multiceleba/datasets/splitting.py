"""Making the splits that a user's data lacks."""

import logging

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.benchmark.splits import SPLITS, TEST, TRAIN, VAL
from multiceleba.benchmark.subsample import hold_out
from multiceleba.datasets import overlap
from multiceleba.datasets.people import FEWEST_PEOPLE
from multiceleba.datasets.request import NO_PEOPLE

log = logging.getLogger(__name__)
_SHARES = {TEST: 0.2, VAL: 0.1}


def missing_splits(splits: np.ndarray, selects_on_test: bool) -> list[int]:
    return [code for code in _SHARES if code not in splits and not (code == VAL and selects_on_test)]


def with_every_split(
    table: pd.DataFrame, record: Record, biases: tuple[Attribute, ...], seed: int
) -> pd.DataFrame:
    """Draw them from training, alike from each class and bias value, keeping each person in one split."""
    splits = table["split"].to_numpy(copy=True)
    if not (missing := missing_splits(splits, record.selects_on_test)):
        return table
    train, left = np.flatnonzero(splits == TRAIN), 1.0
    labels = ["target", *(bias.column for bias in biases)]
    strata = table.groupby([*labels, "available"]).ngroup().to_numpy()
    units = overlap.linked(table)
    for code in missing:
        rows = train[splits[train] == TRAIN]
        drawn = rows[hold_out(strata[rows], units[rows], _SHARES[code] / left, seed)]
        if not len(drawn):
            raise UserError(
                f"Training has too few people or images to draw a {SPLITS[code]} split from: no class with "
                "one value of each bias has two to spare. Give the table a split column, or use fewer biases."
            )
        if code == TEST and "person" in table and len(set(units[drawn])) < FEWEST_PEOPLE:
            raise UserError(
                f"The table shows only {table['person'].nunique():,} people, too few to draw a test split of "
                f"{FEWEST_PEOPLE} from. Add more, or if they are no people, pass --person {NO_PEOPLE}."
            )
        splits[drawn], left = code, left - _SHARES[code]
    log.warning(
        "Made %s from %s, with seed %d, stratified by %s%s. %s remain for training.",
        " and ".join(f"{SPLITS[code]} ({np.count_nonzero(splits == code):,})" for code in sorted(missing)),
        counted(len(train), "row"),
        seed,
        ", ".join(label.name for label in (record.target, *biases)),
        ", with each person in one split" if "person" in table else ", with no people known",
        f"{np.count_nonzero(splits == TRAIN):,}",
    )
    return table.assign(split=splits)
