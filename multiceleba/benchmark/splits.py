"""The three splits, and how people spell them."""

import numpy as np
import pandas as pd

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
SPLIT_CODES = {
    "train": TRAIN, "training": TRAIN,
    "val": VAL, "valid": VAL, "validation": VAL, "validate": VAL, "dev": VAL,
    "test": TEST, "testing": TEST,
}  # fmt: skip


def split_codes(column: pd.Series) -> pd.Series:
    """From names in any letter case, or numbers. Anything else becomes NaN."""
    codes = SPLIT_CODES | {f"{code}{end}": code for code in (TRAIN, VAL, TEST) for end in ("", ".0", ",0")}
    return column.map({value: codes.get(str(value).strip().casefold()) for value in column.unique()})


def in_later_split(splits: pd.Series, identity: pd.Series) -> np.ndarray:
    """Whether each row's identity occurs in a later split too."""
    return (splits < splits.groupby(identity, sort=False).transform("max")).to_numpy()
