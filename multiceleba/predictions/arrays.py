"""Scoring plain arrays: they become a benchmark in memory, which is scored like any other."""

from typing import Any

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.guiding import with_guiding
from multiceleba.benchmark.record import MAX_BIASES, Attribute, Record
from multiceleba.benchmark.splits import TEST, TRAIN
from multiceleba.predictions.plain import side_by_side
from multiceleba.scoring import scores
from multiceleba.scoring.probabilities import Predictions
from multiceleba.scoring.report import Report

_MOST_FRACTIONS = 20
_ROUNDING = 0.02


def score(
    targets: Any,
    predictions: Any,
    attributes: Any,
    people: Any = None,
    *,
    train: tuple[Any, Any] | None = None,
) -> Report:
    """The report of `MultiCelebA.evaluate`, for any classifier and with no benchmark built.

    Each argument is an array, a list, a tensor or a Series, with a row for each example.

    Args:
        targets: The true classes, as numbers or text.
        predictions: Classes, or probabilities or logits with a column for each class in sorted order.
            With two classes, one column of scores is the later one's.
        attributes: One bias, or several as a DataFrame, a dict or a matrix. None and NaN are unknown, and
            so is -1 among numbers that count up from 0 or 1, but not in a column of -1 and 1.
        people: Who each example is from, so that the intervals count people.
        train: The training set's targets and attributes. They add `indist` and `gap`, and decide which
            values guide. Without them, the majorities of the scored examples do.
    """
    given = {
        "targets": targets,
        "predictions": predictions,
        "attributes": {} if attributes is None else attributes,
    }
    frames = side_by_side(given if people is None else given | {"people": people})
    labelled = [frames] if train is None else [frames, _training(train, frames["attributes"])]
    truth, biases = (
        pd.concat([own[name] for own in labelled], ignore_index=True) for name in ("targets", "attributes")
    )
    count = len(frames["targets"])

    codes, classes = _encoded(_only_column(truth, "targets"))
    if missing := int(np.sum(codes == UNKNOWN)):
        raise UserError(f"`targets` has {counted(missing, 'missing value')}. Leave those rows out.")
    is_listed = isinstance(truth.dtypes.iloc[0], pd.CategoricalDtype)
    run = _run(frames["predictions"], classes, is_listed)
    if run.scores is not None and run.scores.shape[1] > len(classes):  # Some class has no example.
        codes, classes = np.array(classes, dtype=np.int64)[codes], list(range(run.scores.shape[1]))
    target = _attribute("class", classes)
    table = pd.DataFrame(
        {"split": np.where(np.arange(len(codes)) < count, TEST, TRAIN), "target": codes, "available": True}
    )
    if people is not None:
        known = pd.factorize(_only_column(frames["people"], "people"))[0]
        table["person"] = np.r_[np.where(known < 0, -1 - np.arange(count), known), count : len(table)]

    chosen = []
    for name, (_, column) in zip(_names(biases), biases.items(), strict=True):
        codes, values = _bias(column, name)
        attribute = _attribute(name, values)
        table[attribute.column] = codes
        chosen.append(with_guiding(table, target, attribute))
    benchmark = Benchmark(Record("arrays", target, tuple(chosen), tuple(a.name for a in chosen)), table)
    return scores.score(Split(benchmark, "test", benchmark.grouping_by(tuple(chosen))), [run])


def _training(train: tuple[Any, Any], scored: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if not isinstance(train, tuple | list) or len(train) != 2:
        raise UserError("`train` is a pair: the training set's targets, and its attributes.")
    frames = side_by_side({"targets": train[0], "attributes": {} if train[1] is None else train[1]})
    if set(frames["attributes"]) != set(scored):
        raise UserError(f"`train` needs the same attributes as the scored examples: {list(scored)}.")
    return frames


def _only_column(frame: pd.DataFrame, name: str) -> pd.Series:
    if frame.shape[1] != 1:
        raise UserError(f"`{name}` needs one value for each example, not {frame.shape[1]}.")
    return frame.iloc[:, 0]


def _names(biases: pd.DataFrame) -> list[str]:
    names = [name if isinstance(name, str) else f"attribute_{name}" for name in biases.columns]
    if len(set(names)) < len(names) or len(names) > MAX_BIASES:
        raise UserError(f"Give at most {MAX_BIASES} attributes, each with a name of its own.")
    return names


def _encoded(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the sorted values, or `UNKNOWN`. A categorical keeps its own."""
    categorical = pd.Categorical(column)
    return categorical.codes.astype(np.int64), categorical.categories.tolist()


def _bias(column: pd.Series, name: str) -> tuple[np.ndarray, list[Any]]:
    codes, values = _encoded(column)
    if sum(isinstance(value, float) and value % 1 > 0 for value in values) > _MOST_FRACTIONS:
        raise UserError(f"{name} is continuous. Cut it into ranges first, as `pd.qcut(values, 3)` does.")
    is_counted = values[:2] == [UNKNOWN, 0] or (values[:2] == [UNKNOWN, 1] and len(values) > 2)
    if is_counted or values[:1] == [""]:
        return np.maximum(codes - 1, UNKNOWN), values[1:]
    return codes, values


def _attribute(name: str, values: list[Any]) -> Attribute:
    words = (value if isinstance(value, str) else f"{name}={value}".removesuffix(".0") for value in values)
    return Attribute(name, name, tuple(words))


def _run(frame: pd.DataFrame, classes: list[Any], is_listed: bool) -> Predictions:
    if missing := int(frame.isna().any(axis="columns").sum()):
        raise UserError(f"`predictions` has {counted(missing, 'missing value')}. Every example needs one.")
    if frame.shape[1] != 1:
        return _from_scores(frame, classes)
    column = frame.iloc[:, 0]
    if pd.api.types.is_float_dtype(column) and (column % 1 != 0).any() and not column.isin(classes).all():
        if len(classes) != 2:
            raise UserError(f"One column of scores needs two classes, and `targets` has {len(classes):,}.")
        first = 1 - column if column.between(0, 1).all() else 0
        return _from_scores(pd.DataFrame({"first": first, "later": column}), classes)
    codes, predicted = pd.factorize(column)
    places = {value: place for place, value in enumerate(classes)}
    found = np.array([places.get(value, -1) for value in predicted.tolist()])
    # Beside all the true classes, another is a wrong answer. In place of one, it is another numbering.
    if found.min() < 0 and np.count_nonzero(found >= 0) < len(classes):
        cure = (
            ""
            if is_listed
            else " If it is a class with no example, pass targets as a `pd.Categorical` of all."
        )
        raise UserError(
            f"`predictions` has {predicted.tolist()[found.argmin()]!r}, and the classes of `targets` are "
            f"{', '.join(map(repr, classes[:10]))}. Spell them alike.{cure}"
        )
    return Predictions(found[codes])


def _from_scores(frame: pd.DataFrame, classes: list[Any]) -> Predictions:
    if set(frame.columns) == set(classes):
        frame = frame.loc[:, pd.Index(classes)]
    width = frame.shape[1]
    if width != len(classes) and not set(classes) <= set(range(width)):
        raise UserError(f"`predictions` has {width:,} columns, and `targets` {len(classes):,} classes.")
    if not all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
        raise UserError("`predictions` needs one column of classes, or a column of numbers for each class.")
    values = frame.to_numpy(dtype=np.float64)
    if not np.isfinite(values.max(axis=1)).all():
        raise UserError("`predictions` has an infinite score.")
    best = values.argmax(axis=1)
    if values.min() < 0 or values.max() > 1:
        return Predictions(best, values, "logit")
    # Shares that do not add up, such as a sigmoid's for each class, only pick the class.
    return Predictions(best, values if np.allclose(values.sum(axis=1), 1, atol=_ROUNDING) else None)
