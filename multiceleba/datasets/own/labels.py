"""Numbering the values of a column of a user's table, without ever making two of them one by mistake."""

import re
from collections import Counter, defaultdict
from string import capwords
from unicodedata import normalize

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import as_number
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.record import Attribute

MAX_VALUES = 1000
_WORD = re.compile(r"[^\W\d_]{3}")  # Fewer letters in a row make a code, such as `a` or `Am7`.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def encode(column: pd.Series, name: str) -> tuple[Attribute, np.ndarray]:
    """Number the values in sorted order, or in a category's own. A word keeps its most common spelling."""
    original = str(column.name)
    rows, spellings = pd.factorize(column)
    keys = [_word(spelling) for spelling in spellings]
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for key, spelling, count in zip(keys, spellings, np.bincount(rows[rows >= 0]).tolist(), strict=True):
        uses[key][normalize("NFC", spelling)] += count
    for key, variants in uses.items():
        first, *others = sorted(variants, key=lambda spelling: (_is_plain_word(spelling), spelling))
        others = ([] if _is_plain_word(first) else others) + sorted(uses.get(f"{key}.", ()))
        if others:
            raise UserError(
                f"{original} has both {first!r} and {others[0]!r}, which could be one value or two. "
                "Spell them alike, or give one of them another name."
            )
    if not 2 <= len(uses) <= MAX_VALUES:
        raise UserError(
            f"{original} has {counted(len(uses), 'known value')}; a label needs 2 to {MAX_VALUES:,}."
        )

    numbers = {key: number for key in uses if (number := as_number(key)) is not None}
    if len(set(numbers.values())) < len(uses):  # Not all are numbers, or as 1.1 and 1.10, they are codes.
        numbers = {}
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and not numbers
    ranks = {_word(text): rank for rank, text in enumerate(column.cat.categories)} if is_ordered else numbers
    ordered = sorted(uses, key=lambda key: (ranks.get(key, 0), key))
    names = (f"{original}={k}" if numbers else max(sorted(uses[k]), key=uses[k].__getitem__) for k in ordered)
    attribute = Attribute(name, original, tuple(names), numbers=tuple(sorted(numbers.values())))
    return attribute, np.append(pd.Index(ordered).get_indexer(pd.Index(keys)), UNKNOWN).astype(np.int16)[rows]


def _is_plain_word(spelling: str) -> bool:
    """Whether its letter case says nothing, as in `cat`, `Cat` and `CAT` but not in `AaBb`."""
    styles = (str.lower, str.upper, str.capitalize, str.title, capwords)
    return bool(_WORD.search(spelling)) and any(style(spelling) == spelling for style in styles)


def _word(spelling: str) -> str:
    word = normalize("NFC", spelling).translate(_FULL_WIDTH).lower()
    return word[:-2] if word.endswith((".0", ",0")) and word[:-2].lstrip("-").isdecimal() else word
