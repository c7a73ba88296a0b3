"""Labels that are not known, as people write them."""

import logging
import re
from collections.abc import Iterable

import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import as_number, fold, listed

log = logging.getLogger(__name__)
NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
"""What programs write for an empty cell. Even a class is not one of these, unless the user says so."""
_MARKS = (
    *map(str.lower, NO_VALUE), "?", "??", "???", "-", "--", "---", ".", "\N{EN DASH}", "\N{EM DASH}",
    "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!",
)  # fmt: skip
_WORDS = (
    "unknown", "unk", "missing", "unspecified", "unlabelled", "unlabeled", "notknown", "notrecorded",
    "notreported", "notavailable", "notspecified", "notstated", "nodata",
)  # fmt: skip
_SENTINEL = re.compile(r"(?:-1|-?9+)(?:[.,]0+)?")


def without_unknown(column: pd.Series, unknown: str | None = None, known: str | None = None) -> pd.Series:
    """With NaN for the usual spellings and those listed as `unknown`, unless they are listed as `known`."""
    spellings = column.dropna().unique().tolist()
    lost = {text for text in spellings if text.lower() in _MARKS or fold(text) in _WORDS}
    numbers = {text: as_number(text) for text in spellings if text not in lost}
    others = [number for number in numbers.values() if number not in (None, -1)]
    if len(others) > 1 and min(others) >= 0 and max(others) > 1:  # In -1/1 and -1/0/1, it may be a value.
        lost |= {text for text, number in numbers.items() if number == -1}
    return column.mask(column.isin((lost | _among(spellings, unknown)) - _among(spellings, known)))


def refuse_doubtful(column: pd.Series, known: str | None) -> None:
    """`None` may be a grade or a gap, and so may -1 or 999 beyond the others. One of two is a value."""
    spellings = column.dropna().unique().tolist()
    doubtful = {text for text in spellings if text.casefold() == "none"}
    sentinels = {text: as_number(text) or 0 for text in spellings if _SENTINEL.fullmatch(text)}
    if sentinels:
        others = [as_number(text) or 0 for text in spellings if text not in sentinels] or [0]
        doubtful |= {
            text
            for text, n in sentinels.items()
            if n < 0 <= min(others) or abs(n) > 2 * max(map(abs, others))
        }
    if len(spellings) > 2 and (texts := ",".join(sorted(doubtful - _among(doubtful, known)))):
        raise UserError(
            f"In {column.name}, {texts} could be a value, or mean that it is unknown. "
            f"Pass --known={texts} or --unknown={texts}."
        )


def report(written: pd.Series, known: pd.Series) -> None:
    if len(lost := written[known.isna()].astype(object).fillna("").value_counts()):
        spellings = ", ".join(f"{repr(text) if text else 'empty'} ({n:,})" for text, n in lost.items())
        cure = " If one is a real value, list it in --known." if any(lost.index) else ""
        log.warning("%s is unknown in %s: %s.%s", known.name, counted(lost.sum(), "row"), spellings, cure)


def _among(spellings: Iterable[str], stated: str | None) -> set[str]:
    chosen = {_key(text) for text in listed(stated or "")}
    return {text for text in spellings if _key(text) in chosen} if chosen else set()


def _key(text: str) -> str | float:
    return text.casefold() if (number := as_number(text)) is None else number
