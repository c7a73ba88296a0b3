"""Which rows of a user's table show one person.

In doubt, two rows do: that hides no leak, and makes no interval too narrow.
"""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import product
from unicodedata import normalize

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import as_number

_FEWEST_PEOPLE = 5  # in the test split
_WHO = ("person", "identity", "individual", "subject", "subj", "patient", "participant", "user")
_SUFFIXES = (
    "", "id", "ids", "uid", "uuid", "identifier", "no", "nr", "num", "number", "idx", "index", "code", "key",
    "name",
)  # fmt: skip
PERSON_COLUMNS = frozenset(["pid", *map("".join, product(_WHO, _SUFFIXES)), *(f"id{who}" for who in _WHO)])
"""What a column of people may be called, folded."""


def people_of(columns: pd.DataFrame, is_tested: pd.Series) -> pd.Series:
    """A name for each row's person. Rows that agree in any of the columns show one person."""
    numbers = columns.apply(lambda column: pd.factorize(column.map(_identity))[0])
    coarsest = numbers.nunique().idxmin()
    people = columns[coarsest].iloc[first_linked_rows(numbers)].set_axis(columns.index)
    if (tested := people[is_tested].nunique()) < _FEWEST_PEOPLE:
        joined = " with ".join(columns.columns)
        raise UserError(
            f"The column {joined} has {counted(tested, 'value')} in the test split, too few "
            "people for the intervals to count. Rename the column, and they count images."
        )
    return people


def first_linked_rows(keys: pd.DataFrame) -> np.ndarray:
    """For each row, the position of the first that shares a key with it, if only through other rows."""
    first, before = pd.Series(range(len(keys)), keys.index), None
    while not first.equals(before):  # type: ignore[arg-type]
        before = first
        for column in keys:
            first = first.groupby(keys[column]).transform("min")
    return first.to_numpy()


def _identity(spelling: str) -> Decimal | str:
    """`007`, `7` and `7.0` are one. As floats, long ids that differ would be one too."""
    if as_number(spelling) is not None:
        with suppress(InvalidOperation):
            return Decimal(spelling.replace(",", "."))
    return normalize("NFC", spelling).lower()
