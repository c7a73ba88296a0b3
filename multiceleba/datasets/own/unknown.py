"""Labels that are not known, as people write them."""

import logging

import pandas as pd

from multiceleba._util.errors import counted
from multiceleba._util.names import as_number, fold, listed

log = logging.getLogger(__name__)
NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
"""What programs write for an empty cell. Even a class cannot be one of these."""
_MARKS = (
    *map(str.lower, NO_VALUE), "?", "??", "???", "-", "--", "---", ".", "\N{EN DASH}", "\N{EM DASH}",
    "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!",
)  # fmt: skip
_WORDS = (
    "unknown", "unk", "missing", "unspecified", "unlabelled", "unlabeled", "notknown", "notrecorded",
    "notreported", "notavailable", "notspecified", "notstated", "nodata",
)  # fmt: skip


def without_unknown(column: pd.Series, stated: str | None) -> pd.Series:
    """With NaN for each of the `stated` spellings, or else of the usual ones."""
    spellings = list(column.dropna().unique())
    if stated is not None:
        chosen = {_key(text) for text in listed(stated)}
        return column.mask(column.isin([text for text in spellings if _key(text) in chosen]))
    unknown = {text for text in spellings if text.lower() in _MARKS or fold(text) in _WORDS}
    numbers = {text: as_number(text) for text in spellings if text not in unknown}
    others = [number for number in numbers.values() if number not in (None, -1)]
    if len(others) > 1 and min(others) >= 0 and max(others) > 1:  # In -1/1 and -1/0/1, it is a value.
        unknown |= {text for text, number in numbers.items() if number == -1}
    return column.mask(column.isin(unknown))


def report(written: pd.Series, known: pd.Series) -> None:
    """Say what was taken as unknown, and what was not but might be meant so."""
    if len(lost := written[known.isna()].astype(object).fillna("").value_counts()):
        spellings = ", ".join(f"{repr(text) if text else 'empty'} ({n:,})" for text, n in lost.items())
        cure = " If one is a real value, list the others in --unknown." if any(lost.index) else ""
        log.warning("%s is unknown in %s: %s.%s", known.name, counted(lost.sum(), "row"), spellings, cure)
    if len(values := known.dropna().unique()) > 2:
        for text in (text for text in values if _key(text) in ("none", -1)):
            log.warning(
                "%s keeps %r as a value. If it means unknown, pass --unknown=%s", known.name, text, text
            )


def _key(text: str) -> str | float:
    return text.casefold() if (number := as_number(text)) is None else number
