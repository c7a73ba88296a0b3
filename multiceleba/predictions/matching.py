"""Matching predictions to a split's images. Anything in doubt is refused, never guessed."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import ID_COLUMNS, IMAGE_ENDING, fold
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.ids import AMBIGUOUS, IdIndex
from multiceleba.benchmark.splits import SPLITS
from multiceleba.predictions import columns
from multiceleba.predictions.classes import labelled_classes, may_be_truth
from multiceleba.predictions.files import as_table, read_predictions
from multiceleba.predictions.run_folders import predictions_in
from multiceleba.predictions.values import predicted, with_scores
from multiceleba.scoring.probabilities import Predictions

log = logging.getLogger(__name__)


def match_predictions(
    predictions: Any, split: Split, rows: Any = None, was_shuffled: bool = False
) -> np.ndarray:
    """The predicted class of each item of the split, from a file, a run's folder or an object in memory.

    `rows` has each prediction's item, in place of ids. After a shuffled pass, one of the two is needed.
    """
    return _read(predictions, split, rows, was_shuffled)[0].classes


def match_with_scores(
    predictions: Any, split: Split, rows: Any = None, was_shuffled: bool = False
) -> Predictions:
    """The same with probabilities or logits, unless they are in doubt. The classes count either way."""
    found, items, origin = _read(predictions, split, rows, was_shuffled)
    try:
        return with_scores(found, items, split.grouping.target)
    except ValueError as error:
        log.warning("No AUROC, log loss or calibration error for %s. %s", origin, error)
        return Predictions(found.classes)


def _read(given: Any, split: Split, rows: Any, was_shuffled: bool) -> tuple[Predictions, pd.DataFrame, str]:
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    table = read_predictions(predictions_in(path, split) if path.is_dir() else path) if path else None
    origin = str(path or "the predictions")
    try:
        return *_match(as_table(given) if table is None else table, split, rows, was_shuffled), origin
    except ValueError as error:  # Ours, and those of NumPy and pandas for a ragged object.
        raise UserError(f"Cannot score {origin}. {error}") from None


def _match(
    table: pd.DataFrame, split: Split, rows: Any, was_shuffled: bool
) -> tuple[Predictions, pd.DataFrame]:
    """The predictions, and the table in item order."""
    if not len(table):
        raise UserError("It has no rows.")
    table = table.loc[:, [not _is_row_number(table, i) for i in range(table.shape[1])]]
    if rows is not None:
        table = table.drop(columns="", errors="ignore")  # An index without a name, which `rows` replaces.
        table = pd.concat([table, _ids_of(rows, len(table), split)], axis="columns")
    if len(twice := table.columns[table.columns.map(_spelling).duplicated()]):
        raise UserError(f"Two columns are named {twice[0]!r}. Keep one.")
    index = IdIndex(split.ids, split.benchmark.table["image_id"])
    id_column = _id_column(table, index)
    if id_column is None:
        found, used, items = _by_position(table, split)
        if np.ptp(found.classes) or any(items[name].astype(str).nunique() > 1 for name in items):
            _require_known_order(split, was_shuffled)
    else:
        ids = table[id_column]
        items = table.drop(columns=[id_column]).set_axis(ids).iloc[np.argsort(_rows(ids, index, split))]
        found, used = predicted(items, split.grouping.target)
        if len(used) == 1 and columns.is_score(str(used[0])):
            _refuse_rival_labels(items, found.classes, str(used[0]), split)
    if may_be_truth(used[0], split.grouping.target) and np.array_equal(found.classes, split.targets):
        raise UserError(f"Its column {used[0]!r} holds the true classes. Add a `prediction` column.")
    return found, items


def _ids_of(rows: Any, count: int, split: Split) -> pd.Series:
    given = np.array(rows.tolist() if hasattr(rows, "tolist") else list(rows))
    if (
        given.shape != (count,)
        or given.dtype.kind not in "iu"
        or given.min() < 0
        or given.max() >= len(split)
    ):
        raise UserError(
            f"`rows` needs a position from 0 to {len(split) - 1} for each of the {count:,} predictions."
        )
    return pd.Series(np.array(split.ids, dtype=object)[given], name="image_id")


def _require_known_order(split: Split, was_shuffled: bool) -> None:
    cure = "Give ids in an `image_id` column, or in Python pass each one's `meta.row` as `rows=`."
    if was_shuffled:
        raise UserError(
            f"It has no ids, and the {split.name} split was last read in another order than its own. {cure}"
        )
    if not split.benchmark.record.has_source_order:
        raise UserError(
            f"It has no ids, and {split.benchmark.record.name} was built by a version that did not keep the "
            f"order of its table. {cure} Or build it again, and predict in the table's order."
        )


def _refuse_rival_labels(rows: pd.DataFrame, classes: np.ndarray, score: str, split: Split) -> None:
    """`logits.max(1)` gives a label and that label's score, which says nothing about class 1."""
    target = split.grouping.target
    for name in (name for name in rows.columns if may_be_truth(name, target)):
        try:
            labels = labelled_classes(rows[name], target)
        except UserError:  # They are no classes, so no rival.
            continue
        if not (np.array_equal(labels, classes) or np.array_equal(labels, split.targets)):
            raise UserError(
                f"Its column {name!r} is not the truth, and disagrees with {score!r}. Name it `prediction`, "
                "or remove it."
            )


def _spelling(name: str) -> str:
    """Folded, except that `prob_-1` stays apart from `prob_1`."""
    return "".join(columns.score_kind(name) or fold(name))


def _is_row_number(table: pd.DataFrame, position: int) -> bool:
    """Whether a column just counts the rows, as the index that pandas saves by default does."""
    name = table.columns[position]
    may_be_index = fold(name) in columns.POSITION_NAMES or (name == 0 and table.shape[1] > 1)
    return may_be_index and table.iloc[:, position].astype(str).tolist() == list(map(str, range(len(table))))


def _id_column(table: pd.DataFrame, index: IdIndex) -> Any:
    """The column that holds ids, by its content, or failing that by its name."""
    by_folded = {fold(name): name for name in table.columns}
    named = [by_folded[name] for name in ID_COLUMNS if name in by_folded]
    for name in [*named, *table.columns]:
        sample = table[name].head(50)
        is_distinct = sample.astype(str).nunique() > 0.9 * len(sample) and table.shape[1] > 1
        # Row numbers can equal numeric ids by chance, so numbers must be called ids, or be no row number.
        is_position = name not in named and pd.to_numeric(sample, errors="coerce").lt(len(table)).all()
        if is_distinct and not is_position and (index.find(sample) != -1).mean() > 0.5:
            if name == "" and named:
                raise UserError(
                    f"Its ids are in a column without a name, and not under {named[0]!r}. Name every column."
                )
            return name
    if named:
        return named[0]
    first = [str(value) for value in table.iloc[:50, 0]] if table.shape[1] > 1 else []
    return table.columns[0] if any(IMAGE_ENDING.search(text.lower()) for text in first) else None


def _by_position(table: pd.DataFrame, split: Split) -> tuple[Predictions, list[object], pd.DataFrame]:
    # pandas heads unnamed columns 0, 1, ... Above a single column, that 0 cannot be told from a class.
    is_headed = len(table) == len(split) + 1 and list(table.iloc[0]) == list(map(str, range(table.shape[1])))
    if is_headed and table.shape[1] > 1:
        table = table.iloc[1:]
    rows = table.set_axis([f"row {number}" for number in range(1, len(table) + 1)])
    found, used = predicted(rows, split.grouping.target)
    if others := [name for name in table.columns if name not in used and not columns.is_score(name)]:
        raise UserError(
            f"It has no ids of the {split.name} split, and the column {others[0]!r} may mean that its rows "
            "are in another order. Add an `image_id` column."
        )
    if len(rows) != len(split):
        sizes = {len(split.benchmark.split(name)): name for name in SPLITS}
        cure = "Add an `image_id` column, and a header line."
        if is_headed:
            cure = "If its first line, 0, is pandas' header, change it to `prediction`."
        elif len(rows) in sizes:
            cure = f"That is the size of the {sizes[len(rows)]} split: see --split."
        raise UserError(
            f"It has no ids and {counted(len(rows), 'row')}, but the {split.name} split has "
            f"{counted(len(split), 'image')}. {cure}"
        )
    return found, used, rows


def _rows(ids: pd.Series, index: IdIndex, split: Split) -> np.ndarray:
    """Each id's item, given that the ids are exactly the split's."""
    if len(empty := np.flatnonzero(ids.isna())):
        raise UserError(f"It has {counted(len(empty), 'empty id')}, such as in data row {empty[0] + 1}.")
    rows = index.find(ids)
    if len(vague := ids[rows == AMBIGUOUS]):
        raise UserError(
            f"It has {counted(len(vague), 'id')} that fit several images, such as {vague.iloc[0]}."
        )
    if len(foreign := ids[rows < 0]):
        raise UserError(
            f"It has {counted(len(foreign), 'id')} not in the {split.name} split of "
            f"{split.benchmark.record.title}, such as {str(foreign.iloc[0])!r}.{_whereabouts(foreign, split)}"
        )
    if len(repeated := ids[pd.Index(rows).duplicated()]):
        raise UserError(f"It has {counted(len(repeated), 'repeated id')}, such as {repeated.iloc[0]}.")
    if len(missing := np.setdiff1d(np.arange(len(split)), rows)):
        raise UserError(
            f"It lacks {len(missing):,} of the {split.name} split's {counted(len(split), 'image')}, "
            f"such as {split.ids[missing[0]]}."
        )
    return rows


def _whereabouts(foreign: pd.Series, split: Split) -> str:
    for name in SPLITS:
        if (IdIndex(split.benchmark.full_rows(name)["image_id"].tolist()).find(foreign) >= 0).all():
            if name == split.name:
                return " They belong to the full benchmark: build that in another --root, with --labels-only."
            return f" They are in the {name} split: pass --split {name}."
    return ""
