"""From the words and numbers by which a file names classes, to class numbers."""

import re
from collections import Counter
from collections.abc import Callable
from unicodedata import normalize

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import as_number, fold
from multiceleba.benchmark.record import Attribute
from multiceleba.predictions import columns

_PRINTED = re.compile(r"(?:tensor|array|np\.\w+)\((.+?)(?:, \w+=.*)?\)")


def may_be_truth(name: object, target: Attribute) -> bool:
    """Whether a column's name would suit the true classes as well as predicted ones."""
    return fold(name) in columns.LABEL_NAMES or names_target(name, target)


def names_target(name: object, target: Attribute, prefix: str = "") -> bool:
    spellings = {fold(target.name), fold(target.original_name)} - {"target", "y"}
    return fold(name) in {prefix + spelling for spelling in spellings}


def class_words(target: Attribute, plain: Callable[[str], str]) -> dict[str, int]:
    """Words for each class, made `plain`. A word that fits two classes means neither."""
    pairs = {
        (plain(word), code) for code, value in enumerate(target.values) for word in (value, value.split()[0])
    }
    if target.numbers in ((0, 1), (-1, 1)):  # Only then is one class the presence of something.
        name = plain(target.original_name)
        pairs |= {("false", 0), ("no", 0), (f"not{name}", 0), ("true", 1), ("yes", 1), (name, 1)}
    uses = Counter(word for word, _ in pairs)
    return {word: code for word, code in pairs if uses[word] == 1}


def _joined(text: str) -> str:
    """Without letter case, and what stands between two words. The signs of `A-`, `<5` and `1.1` count."""
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", "", normalize("NFC", text.strip().lower()))


def are_positions_ambiguous(target: Attribute) -> bool:
    """Whether a number could be one class's position and another's value, as with the classes 1 and 2."""
    return any(n != code and n in range(len(target.values)) for n, code in _own_numbers(target).items())


def _own_numbers(target: Attribute) -> dict[float, int]:
    """The raw files' numbers for the classes, such as CelebA's -1 and 1, or the 1 and 2 of 1, 2 and 3+.

    A number that two classes spell, as 1.1 and 1.10 do, has the class -1.
    """
    numbers = target.numbers or list(map(as_number, target.values))
    uses = Counter(numbers)
    return {float(n): code if uses[n] == 1 else -1 for code, n in enumerate(numbers) if n is not None}


def positions(target: Attribute) -> dict[float, int]:
    return {float(code): code for code in range(len(target.values))}


def numbering_of(target: Attribute, seen: set[float], among_names: bool = False) -> dict[float, int]:
    """What numbers mean: class positions, or the raw files' own numbers."""
    codes, own = positions(target), _own_numbers(target)
    if not own or not seen <= own.keys():
        return codes
    if not among_names and seen <= codes.keys() and any(own[number] != codes[number] for number in seen):
        raise UserError(
            f"Its numbers could be class positions or values of {target.name}. Use {target.values}, or for "
            f"positions name the column `{columns.PREDICTED_POSITION}`."
        )
    return own


def labelled_classes(column: pd.Series, target: Attribute) -> np.ndarray:
    require_filled(column)
    codes, found = pd.factorize(column.astype(str))
    texts = [normalize("NFC", text.strip().lower()) for text in found]
    numbers = [as_number(unwrapped(text)) for text in texts]
    # A number that was not read as text has lost its spelling.
    is_text = isinstance(column.iloc[0], str)
    names = {value.lower(): code for code, value in enumerate(target.values) if is_text}
    if fold(column.name) == fold(columns.PREDICTED_POSITION):
        numbering, names = positions(target), {}
    else:
        has_names = any(
            n is None or (t in names and t != f"{n:.0f}") for t, n in zip(texts, numbers, strict=True)
        )
        numbering = numbering_of(target, {n for n in numbers if n is not None}, has_names)
    words = class_words(target, _joined)

    def class_of(text: str, number: float | None) -> int:
        if number is None:
            return names.get(text, words.get(_joined(text), -1))
        return names.get(text, -1) if numbering.get(number) == -1 else numbering.get(number, -1)

    classes = np.array(list(map(class_of, texts, numbers, strict=True)))[codes]
    if len(unknown := column[classes < 0]):
        is_score = any(number % 1 for number in numbers if number)
        known = ", ".join(f"{code} ({name})" for code, name in enumerate(target.values[:10]))
        raise UserError(
            f"It has {counted(len(unknown), 'unknown class value')}, such as {str(unknown.iloc[0])!r} for "
            f"{unknown.index[0]}. The classes are {known}."
            + (" For scores, name the column `probability` or `logit`." if is_score else "")
        )
    return classes


def unwrapped(text: str) -> str:
    if printed := _PRINTED.fullmatch(text):
        text = printed[1]
    return text[1:-1].strip() if text[:1] + text[-1:] == "[]" else text


def require_filled(column: pd.Series) -> None:
    if len(empty := column[column.isna()]):
        raise UserError(f"It has {counted(len(empty), 'empty value')}, such as for {empty.index[0]}.")
