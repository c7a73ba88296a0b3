"""A user's table as text, from a file, a folder of files, a DataFrame or a Hugging Face data set."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from multiceleba._util.delimited import read_table
from multiceleba._util.errors import UserError
from multiceleba._util.files import existing, read_limited
from multiceleba._util.names import fold
from multiceleba.benchmark.splits import SPLIT_CODES
from multiceleba.datasets.own.arrow import Rows, as_arrow, batches_of, from_arrow
from multiceleba.sources.embedded import ARROW_ENDINGS, batches_in
from multiceleba.sources.tree import Tree

MAX_BYTES = 1 << 30
_SHEET_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
IsColumnName = Callable[[str], bool]


def read_rows(given: Any, origin: str, is_column_name: IsColumnName) -> Rows:
    if isinstance(given, Path):
        return _in_folder(given, is_column_name) if given.is_dir() else _in_file(given, is_column_name)
    if isinstance(given, pd.DataFrame):
        return from_arrow(partial(as_arrow(given).to_batches, 1 << 16), origin)
    if hasattr(given, "features") and hasattr(given, "with_format"):
        return from_arrow(partial(batches_of, given), origin)
    if isinstance(given, Mapping) and given:
        return _joined(
            [(str(name), read_rows(given[name], origin, is_column_name)) for name in given], origin
        )
    raise UserError(
        "A table is a path, a DataFrame, a Hugging Face data set, or a dict of those by split, "
        f"not {type(given).__name__}."
    )


def split_in(name: str) -> str | None:
    """The one split that a name such as `train-00000-of-00002.parquet` mentions."""
    words = {word for word in re.split(r"[^a-z]+", name.lower()) if word in SPLIT_CODES}
    return min(words) if len({SPLIT_CODES[word] for word in words}) == 1 else None


def _in_file(path: Path, is_column_name: IsColumnName) -> Rows:
    if existing(path).suffix.lower() in ARROW_ENDINGS:
        return from_arrow(partial(batches_in, path), str(path))
    if path.suffix.lower() in _SHEET_ENDINGS:
        return _in_workbook(path, is_column_name)
    return Rows(read_table(read_limited(path, MAX_BYTES), str(path), is_column_name), {})


def _in_folder(folder: Path, is_column_name: IsColumnName) -> Rows:
    """As Hugging Face saves a data set, or with a text table for each split."""
    tree = Tree(folder)
    names = [name for name in tree.children if name.lower().endswith((".csv", ".tsv")) and split_in(name)]
    if not names:  # `datasets` leaves the results of `map` and `shuffle` as cache files.
        names = [n for n in tree.walk() if n.lower().endswith(ARROW_ENDINGS) and "/cache-" not in f"/{n}"]
    if not names:
        raise UserError(
            f"{folder} has no Parquet or Arrow file, and no train.csv. Name the table's file, or for a "
            "subfolder of images for each class use --folder."
        )
    first: dict[str | None, str] = {}
    for name in (names := sorted(names)):
        other = first.setdefault(split_in(name), name)
        if re.sub(r"\d+(?=[^/]*$)", "", other) != re.sub(r"\d+(?=[^/]*$)", "", name):
            raise UserError(f"{folder} holds several tables, such as {other} and {name}. Name one.")
    parts = [(name, _in_file(folder / name, is_column_name)) for name in names]
    return _joined(parts, str(folder), may_lack_splits=list(first) == [None])


def _in_workbook(path: Path, is_column_name: IsColumnName) -> Rows:
    """The sheets with the most known column names. As text, each is read by the rules for a CSV file."""
    sheets = {}
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(read_limited(path, MAX_BYTES))) as book:
            for name in book.sheet_names:
                cells, text = _cells(book.get_sheet_by_name(name, load_merged_cells=True)), io.StringIO()
                csv.writer(text).writerows(map(_as_typed, row) for row in cells)
                if len(cells) > 1:
                    sheets[name] = read_table(text.getvalue().encode(), f"{name} in {path}", is_column_name)
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a spreadsheet ({error}). Save it as CSV.") from error
    known = {name: sum(is_column_name(fold(column)) for column in sheets[name]) for name in sheets}
    best = [(name, Rows(sheets[name], {})) for name in sheets if known[name] == max(known.values())]
    if not best:
        raise UserError(f"{path} has no rows.")
    return best[0][1] if len(best) == 1 else _joined(best, str(path))


def _cells(sheet: CalamineSheet) -> list[list[Any]]:
    """Its filled rows. A cell that is merged over several, such as a patient's, stands in each."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return [row for row in rows if row.count("") < len(row)]


def _as_typed(cell: object) -> object:
    """A spreadsheet has only floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _joined(parts: list[tuple[str, Rows]], origin: str, may_lack_splits: bool = False) -> Rows:
    """One after the other. A part that has no split column takes the split that its name mentions."""
    tables = []
    for name, part in parts:
        spelt = [column for column in part.table if fold(column) == "split"]
        if not (spelt or split_in(name) or may_lack_splits):
            raise UserError(
                f"{origin} has the parts {', '.join(name for name, _ in parts)}, and {name} is not named "
                "as a split. Keep one part, or name them train, val and test."
            )
        tables.append(part.table if spelt or may_lack_splits else part.table.assign(split=split_in(name)))

    def batches(column: str) -> Iterator[pa.RecordBatch]:
        return chain.from_iterable(part.images[column]() for _, part in parts)

    if len({tuple(part.images) for _, part in parts}) > 1:
        raise UserError(f"Only some parts of {origin} have their images inside. Save them all alike.")
    return Rows(pd.concat(tables, ignore_index=True), {c: partial(batches, c) for c in parts[0][1].images})
