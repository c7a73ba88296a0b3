"""Labels that are not known, as people write them."""

import logging
import re
import shlex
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
    lost |= _among(spellings, listed_for(column, unknown))
    return column.mask(column.isin(lost - _among(spellings, listed_for(column, known))))


def listed_for(column: pd.Series, stated: str | None) -> list[str]:
    """`9` holds for every column, and `sex=9` only for that one: 9 may be an age or a site as well."""
    parts = [(part, *part.partition("=")) for part in listed(stated or "")]
    return [value if value and fold(name) == fold(column.name) else part for part, name, _, value in parts]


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
    doubtful -= _among(doubtful, listed_for(column, known))
    if len(spellings) > 2 and doubtful:
        texts = sorted(text.replace(",", ".") for text in doubtful)  # In a list, `-1,0` would be two.
        cure = shlex.quote(",".join(f"{column.name}={text}" for text in texts))
        raise UserError(
            f"In {column.name}, {' or '.join(texts)} could be a value, or mean that it is unknown. "
            f"Pass --known {cure} or --unknown {cure}."
        )


def report(written: pd.Series, known: pd.Series) -> None:
    if len(lost := written[known.isna()].astype(object).fillna("").value_counts()):
        spellings = ", ".join(f"{repr(text) if text else 'empty'} ({n:,})" for text, n in lost.items())
        cure = " If one is a real value, list it in --known." if any(lost.index) else ""
        log.warning("%s is unknown in %s: %s.%s", known.name, counted(lost.sum(), "row"), spellings, cure)


def _among(spellings: Iterable[str], stated: Iterable[str]) -> set[str]:
    chosen = set(map(_key, stated))
    return {text for text in spellings if _key(text) in chosen} if chosen else set()


def _key(text: str) -> str | float:
    return text.casefold() if (number := as_number(text)) is None else number
