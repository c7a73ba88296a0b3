"""Which rows of a user's table show one person.

In doubt, two rows do: that hides no leak, and makes no interval too narrow.
"""

import logging
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import product
from unicodedata import normalize

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import as_number

log = logging.getLogger(__name__)
FEWEST_PEOPLE = 5  # in the test split
_WHO = ("person", "identity", "individual", "subject", "subj", "patient", "participant", "user")
_SUFFIXES = (
    "", "id", "ids", "uid", "uuid", "identifier", "no", "nr", "num", "number", "idx", "index", "code", "key",
    "name",
)  # fmt: skip
PERSON_COLUMNS = frozenset(
    [
        "pid",
        "ptid",
        "patid",
        "mrn",
        "lesionid",
        *map("".join, product(_WHO, _SUFFIXES)),
        *(f"id{who}" for who in _WHO),
    ]
)
"""What a column of people may be called, folded."""
_PERSON_FOLDER = r"(?i)(?:^|/)((?:patient|subject|participant|sub)[-_]?\d+)/"


def people_of(columns: pd.DataFrame, ids: pd.Series, is_tested: pd.Series) -> pd.Series:
    """A name for each row's person. Rows that agree in any of the columns show one person.

    A row with none of them filled is a person of its own, named after its image.
    """
    numbers = columns.apply(_numbered)
    coarsest = numbers.nunique().idxmin()
    first = first_linked_rows(numbers)
    names = columns[coarsest].astype(object).fillna("image " + ids)
    people = names.iloc[first].set_axis(columns.index).astype(str)
    if 0 < (tested := people[is_tested].nunique()) < FEWEST_PEOPLE:
        joined = " with ".join(columns.columns)
        raise UserError(
            f"The column {joined} has {counted(tested, 'value')} in the test split, too few "
            "people for the intervals to count. Rename the column, and they count images."
        )
    return people


def people_in_paths(ids: pd.Series) -> pd.Series | None:
    """Some tables name the person only by a folder, such as CheXpert's `patient00001/`."""
    if ids.head(1).str.extract(_PERSON_FOLDER)[0].hasnans:
        return None
    people = ids.str.extract(_PERSON_FOLDER)[0]
    if people.hasnans:
        return None
    log.warning("No column names the people, so they are taken from folders such as %s.", people.iloc[0])
    return people.str.lower()


def first_linked_rows(keys: pd.DataFrame) -> np.ndarray:
    """For each row, the position of the first that shares a key with it, if only through other rows."""
    first, before = pd.Series(range(len(keys)), keys.index), None
    while not first.equals(before):  # type: ignore[arg-type]
        before = first
        for column in keys:
            first = first.groupby(keys[column]).transform("min")
    return first.to_numpy()


def _numbered(column: pd.Series) -> np.ndarray:
    """Each empty cell gets a number of its own."""
    rows, spellings = pd.factorize(column)
    numbers: dict[Decimal | str, int] = {}
    merged = np.array(
        [*(numbers.setdefault(_identity(text), len(numbers)) for text in spellings.tolist()), 0]
    )
    return np.where(rows < 0, len(numbers) + np.arange(len(rows)), merged[rows])


def _identity(spelling: str) -> Decimal | str:
    """`007`, `7` and `7.0` are one. As floats, long ids that differ would be one too."""
    if as_number(spelling) is not None:
        with suppress(InvalidOperation):
            return Decimal(spelling.replace(",", "."))
    return normalize("NFC", spelling).lower()
