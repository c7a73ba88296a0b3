"""Which columns of a table are the predictions, and reading probabilities and logits from them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import as_number, fold
from multiceleba.benchmark.record import Attribute
from multiceleba.predictions import columns
from multiceleba.predictions.classes import (
    class_words,
    labelled_classes,
    may_be_truth,
    names_target,
    numbering_of,
    positions,
    require_filled,
    unwrapped,
)
from multiceleba.scoring.probabilities import Kind, Predictions

_THRESHOLDS = {"probability": 0.5, "logit": 0.0}
_ROUNDING = 0.02  # how far from 1 an image's probabilities may add up


def predicted(table: pd.DataFrame, target: Attribute) -> tuple[Predictions, list[object]]:
    """Each row's class, and the columns it came from. The table's index names rows in messages."""
    names = list(table.columns)
    named = [name for name in names if columns.is_prediction(name) or names_target(name, target, "pred")]
    if len(named) > 1:
        raise UserError(f"Both {named[0]} and {named[1]} look like predictions. Keep one.")
    if named:
        return Predictions(labelled_classes(table[named[0]], target)), [*named]
    kind, owners = _score_columns(names, target)
    if owners:
        return _from_named_scores(table, kind, owners, target), list(owners)
    is_unnamed = all(str(name).isdigit() for name in names)
    if len(names) == 1 and is_unnamed and _holds_scores(column := table[names[0]], target):
        kind = "probability" if pd.Series(_finite_numbers(column)).between(0, 1).all() else "logit"
        return _from_named_scores(table, kind, {names[0]: None}, target), [*names]
    if len(names) == 1 and (is_unnamed or may_be_truth(names[0], target)):
        return Predictions(labelled_classes(table[names[0]], target)), [*names]
    if is_unnamed and (found := _from_unnamed_scores(table, target)):
        return found, [*names]
    raise UserError(
        f"No column is clearly the prediction among: {', '.join(map(str, names)) or 'none but the ids'}. "
        "Name it `prediction` in a header line, or name scores `probability_0`, `logit_0`, ..."
    )


def with_scores(found: Predictions, table: pd.DataFrame, target: Attribute) -> Predictions:
    """With any scores that stand beside its classes. Scores that could give a wrong number are refused."""
    if found.scores is None and table.shape[1] > 1:
        kind, owners = _score_columns(list(table.columns), target)
        if list(owners.values()) == [None]:
            _require_score_of_class_1(table[next(iter(owners))], kind, found.classes, target)
        if owners:
            beside = _from_named_scores(table, kind, owners, target)
        else:
            beside = _from_unnamed_scores(table.filter(regex=r"^\d+$"), target) or found
        found = replace(beside, classes=found.classes)
    if found.scores is not None and found.kind == "probability":
        sums = found.scores.sum(axis=1)
        if abs(sums[row := np.abs(sums - 1).argmax()] - 1) > _ROUNDING + 1e-9:
            raise UserError(
                f"The probabilities of {table.index[row]} add up to {sums[row]:g}. Give each class's share "
                "of 1 with more digits, or logits."
            )
    return found


def _require_score_of_class_1(column: pd.Series, kind: Kind, classes: np.ndarray, target: Attribute) -> None:
    """The predicted class's score looks the same, but no threshold on it gives the predictions."""
    values = _finite_numbers(column)
    zeros, ones = values[classes == 0], values[classes == 1]
    is_ordered = len(zeros) and len(ones) and zeros.max() <= ones.min()
    if not (len(target.values) == 2 and is_ordered and values.min() < _THRESHOLDS[kind]):
        raise UserError(
            f"Its column {column.name!r} may be the predicted class's. Give {kind}_0, {kind}_1, ..."
        )


def _score_columns(names: list[str], target: Attribute) -> tuple[Kind, dict[object, int | None]]:
    """Each probability column (or if none, each logit column) with its class, if it names one."""
    parsed = {name: found for name in names if (found := columns.score_kind(name))}
    numbers = {word: float(word) for _, word in parsed.values() if re.fullmatch(r"-?\d+(\.\d+)?", word)}
    seen = set(numbers.values())
    is_ours = columns.PREDICTED_POSITION in names and seen == positions(target).keys()
    numbering = positions(target) if is_ours else numbering_of(target, seen)
    classes = class_words(target, fold) | {word: numbering.get(n, -1) for word, n in numbers.items()}
    if not any(word == "false" for _, word in parsed.values()):
        classes.pop("true", None)  # Alone, `prob_true` may be that of the true class.
    scores = {n: (kind, classes.get(word)) for n, (kind, word) in parsed.items() if word in classes}
    if len(scores) < len(target.values):  # Beside a score for each class, another is a confidence.
        scores |= {name: (kind, None) for name, (kind, word) in parsed.items() if not word}
    preferred: Kind = "probability" if any(kind == "probability" for kind, _ in scores.values()) else "logit"
    return preferred, {name: owner for name, (kind, owner) in scores.items() if kind == preferred}


def _from_named_scores(
    table: pd.DataFrame, kind: Kind, scores: dict[object, int | None], target: Attribute
) -> Predictions:
    values, owners = np.array([_finite_numbers(table[name]) for name in scores]).T, list(scores.values())
    if kind == "probability" and (outside := (values < 0) | (values > 1)).any():
        raise UserError(
            f"It has {counted(outside.sum(), 'value')} outside 0 to 1 in a probability column, such as "
            f"{values[outside][0]:g} for {table.index[np.argwhere(outside).item(0)]}."
        )
    if len(owners) == len(target.values) and set(owners) == set(range(len(owners))):
        return _most_likely(values[:, np.argsort(np.array(owners))], kind)
    # One logit of a softmax pair says nothing without the other.
    if len(target.values) == 2 and owners in ([[None], [0], [1]] if kind == "probability" else [[None]]):
        margins = values[:, 0] - _THRESHOLDS[kind]
        is_one_sided = margins.min() >= 0 or (kind == "logit" and margins.max() <= 0)
        if owners == [None] and is_one_sided and margins.min() < margins.max():
            raise UserError(
                f"Every {kind} is on one side of the threshold, as if it were that of the predicted class, "
                "or on another scale. Add a `prediction` column, or a `probability_1` column."
            )
        pair = [1 - values if kind == "probability" else np.zeros_like(values), values]
        return _most_likely(np.hstack(pair[::-1] if owners == [0] else pair), kind)
    raise UserError(
        f"Its {kind} columns ({', '.join(map(str, scores))}) are not one for each of the "
        f"{len(target.values)} classes. Name them {kind}_0, {kind}_1, ..."
    )


def _from_unnamed_scores(table: pd.DataFrame, target: Attribute) -> Predictions | None:
    """A matrix with a column for each class, if it holds probabilities or logits."""
    # A first row without numbers is a header of unknown names.
    if table.shape[1] != len(target.values) or np.isnan(_numbers(table.iloc[0])).all():
        return None
    values = np.array([_finite_numbers(table[name]) for name in table]).T
    if sorted(map(int, table.columns)) == list(range(table.shape[1])):
        values = values[:, np.argsort(list(map(int, table.columns)))]
    # Other pairs of numbers, such as a class and its confidence, are neither of these.
    if values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=_ROUNDING):
        return _most_likely(values, "probability")
    are_logits = ((values < 0).any(axis=0) & (values % 1 != 0).any(axis=0)).all()
    return _most_likely(values, "logit") if are_logits else None


def _holds_scores(column: pd.Series, target: Attribute) -> bool:
    """Whether it is mostly fractions, where neither of two classes is one."""
    has_plain_classes = len(target.values) == 2 and not any((as_number(v) or 0) % 1 for v in target.values)
    return has_plain_classes and (pd.Series(_numbers(column.head(1000))) % 1 > 0).mean() > 0.5


def _most_likely(scores: np.ndarray, kind: Kind) -> Predictions:
    return Predictions(scores.argmax(axis=1), scores, kind)


def _numbers(column: pd.Series) -> np.ndarray:
    """NaN where a value is no number. Decimal commas and printed tensors, `tensor([1])`, are numbers."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    try:
        return np.asarray(pa.array(column).cast(pa.float64()))
    except pa.ArrowException, OverflowError:  # Not every value is a plain number.
        bare = [unwrapped(str(value).strip()).replace(",", ".") for value in column]
        return pd.to_numeric(pd.Series(bare, dtype=object), errors="coerce").to_numpy(dtype=np.float64)


def _finite_numbers(column: pd.Series) -> np.ndarray:
    numbers = _numbers(column)
    if not (is_finite := np.isfinite(numbers)).all():
        require_filled(column)
        wrong = column[~is_finite]
        raise UserError(
            f"It has {counted(len(wrong), 'score')} other than a finite number, such as "
            f"{str(wrong.iloc[0])!r} for {wrong.index[0]}."
        )
    return numbers
