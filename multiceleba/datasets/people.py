"""Which rows of a user's table show one person.

In doubt, two rows do: that hides no leak, and makes no interval too narrow.
"""

import logging
import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from unicodedata import normalize

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import as_number, fold
from multiceleba.datasets.request import NO_PEOPLE

log = logging.getLogger(__name__)
FEWEST_PEOPLE = 5  # in the test split
_FEWEST_IDS = 25  # Fewer could not fill a test split.
_WHO = "person|identity|individual|subject|subj|patient|participant|user"
_ID = "id|ids|uu?id|identifier|no|nr|num|number|key|name|hash"
_MASKED = (
    "anon|anonym(?:i[sz]ed|ous)|deid(?:entified)?|pseudo(?:nym(?:i[sz]ed)?)?|hashed|unique|orig(?:inal)?"
)
PERSON_COLUMN = re.compile(
    f"(?:{_MASKED})?(?:(?:id)?(?:{_WHO})(?:{_ID}|idx|index|code)?|pid|ptid|patid|mrn|lesionid)(?:{_MASKED}|hash)?"
)
"""What a column of people is called, folded."""
_MAYBE_PERSON_COLUMN = re.compile(f".*(?:{_ID}|{_WHO}|case|study|donor|speaker|slide|video|folder)s?")
_CODE = re.compile(r"[^\W\d_]+[-_ ]?\d+")
_PERSON_IN_PATH = r"(?i)(?:^|[/_-]){}[/_-]"
_NUMBERED_PERSON = r"(?:patient|subject|participant|person|sub)[-_]?\d+"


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
            f"{joined} has {counted(tested, 'value')} in the test split, too few people for the "
            f"intervals to count. With --person {NO_PEOPLE}, they count images."
        )
    return people


def people_in_paths(ids: pd.Series, classes: pd.Series) -> pd.DataFrame:
    """With no column, unless paths name the person, as in `patient00001/view1.jpg` or `sub-01_T1w.png`."""
    naming = ids[ids.str.contains(_PERSON_IN_PATH.format(_NUMBERED_PERSON))]
    if naming.empty:
        return pd.DataFrame(index=ids.index)
    people = naming.str.extract(_PERSON_IN_PATH.format(f"({_NUMBERED_PERSON})"))[0]
    if people.groupby(classes, observed=True).nunique().max() == 1:
        return pd.DataFrame(index=ids.index)  # They are the classes, which every split needs.
    log.warning("People such as %s are taken from the paths, unless you pass --person none.", people.iloc[0])
    return people.reindex(ids.index).to_frame("The person in the paths")


def refuse_possible_people(columns: pd.DataFrame, num_classes: int) -> None:
    """Many ids that repeat may be cases, which must stay in one split, or scanners, which must not."""
    for name, column in columns.items():
        ids = column.dropna().unique()
        if not max(_FEWEST_IDS - 1, num_classes) < len(ids) < column.count():
            continue
        if _MAYBE_PERSON_COLUMN.fullmatch(fold(name)) or all(map(_CODE.fullmatch, ids)):
            raise UserError(
                f"Splits are to be made, and {name} may say whom each image shows: {len(ids):,} values such "
                f"as {ids[0]} share its {column.count():,} rows. Pass --person '{name}' to keep each in one "
                f"split, or --person {NO_PEOPLE} if no column names people."
            )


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
