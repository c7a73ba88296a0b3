"""From a file's prediction, probability or logit columns to class numbers."""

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


def predicted_classes(table: pd.DataFrame, target: Attribute) -> tuple[np.ndarray, list[object]]:
    """Each row's class, and the columns it came from. The table's index names rows in messages."""
    names = list(table.columns)
    named = [name for name in names if columns.is_prediction(name) or _names_target(name, target, "pred")]
    if len(named) > 1:
        raise UserError(f"Both {named[0]} and {named[1]} look like predictions. Keep one.")
    if named:
        return _from_labels(table[named[0]], target), [*named]
    if scores := _score_columns(names, target):
        return _from_named_scores(table, scores, target), list(scores)
    is_unnamed = all(str(name).isdigit() for name in names)
    if len(names) == 1 and (is_unnamed or may_be_truth(names[0], target)):
        return _from_labels(table[names[0]], target), [*names]
    if (
        is_unnamed
        and len(names) == len(target.values)
        and (classes := _from_unnamed_scores(table)) is not None
    ):
        return classes, [*names]
    raise UserError(
        f"No column is clearly the prediction among: {', '.join(map(str, names)) or 'none but the ids'}. "
        "Name it `prediction` in a header line, or name scores `probability_0`, `logit_0`, ..."
    )


def may_be_truth(name: object, target: Attribute) -> bool:
    """Whether a column's name would suit the true classes as well as predicted ones."""
    return fold(name) in columns.LABEL_NAMES or _names_target(name, target)


def _names_target(name: object, target: Attribute, prefix: str = "") -> bool:
    spellings = {fold(target.name), fold(target.original_name)} - {"target", "y"}
    return fold(name) in {prefix + spelling for spelling in spellings}


def _spellings(target: Attribute, plain: Callable[[str], str]) -> dict[str, int]:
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


def _positions(target: Attribute) -> dict[float, int]:
    return {float(code): code for code in range(len(target.values))}


def _numbering(target: Attribute, seen: set[float], among_names: bool = False) -> dict[float, int]:
    """What numbers mean: class positions, or the raw files' own numbers."""
    codes, own = _positions(target), _own_numbers(target)
    if not own or not seen <= own.keys():
        return codes
    if not among_names and seen <= codes.keys() and any(own[number] != codes[number] for number in seen):
        raise UserError(
            f"Its numbers could be class positions or values of {target.name}. Use {target.values}, or for "
            f"positions name the column `{columns.PREDICTED_POSITION}`."
        )
    return own


def _from_labels(column: pd.Series, target: Attribute) -> np.ndarray:
    _require_filled(column)
    codes, found = pd.factorize(column.astype(str))
    texts = [normalize("NFC", text.strip().lower()) for text in found]
    numbers = [as_number(_unwrapped(text)) for text in texts]
    # A number that was not read as text has lost its spelling.
    is_text = isinstance(column.iloc[0], str)
    names = {value.lower(): code for code, value in enumerate(target.values) if is_text}
    if fold(column.name) == fold(columns.PREDICTED_POSITION):
        numbering, names = _positions(target), {}
    else:
        has_names = any(
            n is None or (t in names and t != f"{n:.0f}") for t, n in zip(texts, numbers, strict=True)
        )
        numbering = _numbering(target, {n for n in numbers if n is not None}, has_names)
    words = _spellings(target, _joined)

    def class_of(text: str, number: float | None) -> int:
        if number is None:
            return names.get(text, words.get(_joined(text), -1))
        return names.get(text, -1) if numbering.get(number) == -1 else numbering.get(number, -1)

    classes = np.array(list(map(class_of, texts, numbers)))[codes]
    if len(unknown := column[classes < 0]):
        is_score = any(number % 1 for number in numbers if number)
        known = ", ".join(f"{code} ({name})" for code, name in enumerate(target.values[:10]))
        raise UserError(
            f"It has {counted(len(unknown), 'unknown class value')}, such as {str(unknown.iloc[0])!r} for "
            f"{unknown.index[0]}. The classes are {known}."
            + (" For scores, name the column `probability` or `logit`." if is_score else "")
        )
    return classes


def _score_columns(names: list[str], target: Attribute) -> dict[object, tuple[str, int | None]]:
    """Each probability column (or if none, each logit column) with its kind and, if named, its class."""
    parsed = {name: found for name in names if (found := columns.score_kind(name))}
    numbers = {word: float(word) for _, word in parsed.values() if re.fullmatch(r"-?\d+(\.\d+)?", word)}
    numbering = _numbering(target, set(numbers.values()))
    classes = _spellings(target, fold) | {word: numbering.get(number, -1) for word, number in numbers.items()}
    if not any(word == "false" for _, word in parsed.values()):
        classes.pop("true", None)  # Alone, `prob_true` may be that of the true class.
    scores = {
        n: (kind, classes.get(word)) for n, (kind, word) in parsed.items() if not word or word in classes
    }
    preferred = max((kind for kind, _ in scores.values()), key="probability".__eq__, default=None)
    return {name: score for name, score in scores.items() if score[0] == preferred}


def _from_named_scores(
    table: pd.DataFrame, scores: dict[object, tuple[str, int | None]], target: Attribute
) -> np.ndarray:
    values = np.column_stack([_finite_numbers(table[name]) for name in scores])
    kind = next(iter(scores.values()))[0]
    owners = [owner for _, owner in scores.values()]
    if kind == "probability" and (outside := (values < 0) | (values > 1)).any():
        raise UserError(
            f"It has {counted(outside.sum(), 'value')} outside 0 to 1 in a probability column, such as "
            f"{values[outside][0]:g} for {table.index[np.argwhere(outside)[0, 0]]}."
        )
    if len(owners) == len(target.values) and set(owners) == set(range(len(owners))):
        return values[:, np.argsort(np.array(owners))].argmax(axis=1)
    # One logit of a softmax pair says nothing without the other.
    if len(target.values) == 2 and owners in ([[None], [0], [1]] if kind == "probability" else [[None]]):
        margins = values[:, 0] - (0.5 if kind == "probability" else 0)
        is_one_sided = margins.min() >= 0 or (kind == "logit" and margins.max() <= 0)
        if owners == [None] and is_one_sided and margins.min() < margins.max():
            raise UserError(
                f"Every {kind} is on one side of the threshold, as if it were that of the predicted class, "
                "or on another scale. Add a `prediction` column, or a `probability_1` column."
            )
        return (margins < 0 if owners[0] == 0 else margins > 0).astype(np.int64)
    raise UserError(
        f"Its {kind} columns ({', '.join(map(str, scores))}) are not one for each of the "
        f"{len(target.values)} classes. Name them {kind}_0, {kind}_1, ..."
    )


def _from_unnamed_scores(table: pd.DataFrame) -> np.ndarray | None:
    """A matrix with a column for each class, if it holds probabilities or logits."""
    if np.isnan(_numbers(table.iloc[0])).all():  # A header of unknown names.
        return None
    values = np.column_stack([_finite_numbers(table[name]) for name in table])
    if sorted(map(int, table.columns)) == list(range(table.shape[1])):
        values = values[:, np.argsort(list(map(int, table.columns)))]
    # Other pairs of numbers, such as a class and its confidence, are neither of these.
    are_probabilities = values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=0.02)
    are_logits = ((values < 0).any(axis=0) & (values % 1 != 0).any(axis=0)).all()
    return values.argmax(axis=1) if are_probabilities or are_logits else None


def _numbers(column: pd.Series) -> np.ndarray:
    """NaN where a value is no number. Decimal commas and printed tensors, `tensor([1])`, are numbers."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    bare = [_unwrapped(str(value).strip()).replace(",", ".") for value in column]
    return pd.to_numeric(pd.Series(bare, dtype=object), errors="coerce").to_numpy(dtype=np.float64)


def _unwrapped(text: str) -> str:
    if printed := _PRINTED.fullmatch(text):
        text = printed[1]
    return text[1:-1].strip() if text[:1] + text[-1:] == "[]" else text


def _finite_numbers(column: pd.Series) -> np.ndarray:
    _require_filled(column)
    numbers = _numbers(column)
    if len(wrong := column[~np.isfinite(numbers)]):
        raise UserError(
            f"It has {counted(len(wrong), 'score')} other than a finite number, such as "
            f"{str(wrong.iloc[0])!r} for {wrong.index[0]}."
        )
    return numbers


def _require_filled(column: pd.Series) -> None:
    if len(empty := column[column.isna()]):
        raise UserError(f"It has {counted(len(empty), 'empty value')}, such as for {empty.index[0]}.")
