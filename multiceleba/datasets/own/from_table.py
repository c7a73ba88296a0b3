"""A user's own data set: a row for each image, with its class, and any split, biases and person."""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import fold
from multiceleba.benchmark import store
from multiceleba.benchmark.record import Preprocessing, Provenance
from multiceleba.benchmark.splits import SPLITS, TEST, TRAIN, split_codes
from multiceleba.datasets.data_set import Contents, DataSet
from multiceleba.datasets.own.arrow import Rows
from multiceleba.datasets.own.attributes import read_attributes
from multiceleba.datasets.own.columns import SPLIT_FLAGS, Roles, find_roles, is_known_name
from multiceleba.datasets.own.folders import list_classes
from multiceleba.datasets.own.formats import read_rows
from multiceleba.datasets.own.labels import encode
from multiceleba.datasets.own.paths import Paths
from multiceleba.datasets.own.unknown import NO_VALUE, listed_for, without_unknown
from multiceleba.datasets.people import people_in_paths, people_of, refuse_possible_people
from multiceleba.datasets.request import NO_PEOPLE, BuildRequest
from multiceleba.datasets.splitting import missing_splits
from multiceleba.sources.embedded import embedded_images
from multiceleba.sources.images import FoundImages
from multiceleba.sources.tree import Tree

log = logging.getLogger(__name__)
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


def read(request: BuildRequest, root: Path) -> Contents:
    if request.guiding and not request.bias_names:
        raise UserError("--guiding needs the table's bias columns, such as --biases site,sex.")
    path = request.table or request.folder
    origin, name = str(path or "`table`"), request.name or _default_name(path, request, root)
    if request.folder:
        levels = [*request.bias_names, *filter(None, [request.person_column])]
        rows = Rows(list_classes(Tree.open(request.folder, root), levels), {})
    else:
        rows = read_rows(path or request.in_memory, origin, partial(is_known_name, request))
    raw = _tidied(rows.table, origin)
    roles = find_roles(raw, rows.images, request, origin)
    has_class = _has_class(raw, roles.target, request, origin)
    splits = _splits(raw, roles.split, has_class, origin)
    ids, find_images = _images(raw[roles.image], splits, has_class, rows, request, root)
    raw, splits = raw[has_class], splits[has_class]
    table = pd.DataFrame({"image_id": ids, "split": splits})
    if len(repeated := ids[table.duplicated()]):
        raise UserError(
            f"{origin} repeats {counted(len(repeated), 'image')}, such as {repeated.iloc[0]}. "
            "Keep one row for each."
        )

    if request.person != NO_PEOPLE and (people := _people(raw, roles, table, request)) is not None:
        table["person"] = people
    target, table["target"] = encode(raw[roles.target], roles.target)
    attributes, columns = read_attributes(raw, roles, splits.to_numpy(), request)
    table = pd.concat([table, pd.DataFrame(columns, table.index)], axis="columns")
    provenance = Provenance(str(path.absolute()) if path else None, request.shares, request.seed)
    record = {"name": name, "target": target, "attributes": attributes, "provenance": provenance}
    return Contents(table, find_images, record)


def _default_name(path: Path | None, request: BuildRequest, root: Path) -> str:
    """After the file. Many are called metadata.csv, so one must not replace another's benchmark."""
    if path is None:
        raise UserError("A table in memory has no name to go by. Give the benchmark one, as name='...'.")
    chosen = [path.resolve().name if path.is_dir() else path.stem, request.target or ""]
    chosen.append((request.biases or "") if request.guiding else "")
    stem = re.sub(r"[^a-z0-9._]+", "-", " ".join(chosen).lower()).strip("-._") or "table"
    name, source = request.derived_name(stem), str(path.absolute())
    if any(r.name == name and r.provenance.source != source for r in store.records(root)):
        raise UserError(f"A benchmark named {name} was built from other files. Give this one a --name.")
    return name


def _tidied(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    table = table.loc[:, table.columns != ""].rename(columns=str)
    if len(twice := table.columns[table.columns.map(fold).duplicated()]):
        raise UserError(f"{origin} has two columns named {twice[0]}.")
    for name in table.select_dtypes(exclude="category").dropna(axis="columns", how="all"):
        table[name] = (stripped := table[name].str.strip()).mask(stripped == "")
    return table


def _splits(raw: pd.DataFrame, column: str | None, is_used: pd.Series, origin: str) -> pd.Series:
    """Splits that have no rows are made later, from training's."""
    if column is None or raw[column].isna().all():
        return pd.Series(TRAIN, raw.index, np.int8)
    written = raw[column].astype(object).fillna("")
    if flagged := SPLIT_FLAGS.get(fold(column)):
        written = written.map(
            {
                text: flagged[_FLAGS[key]] if (key := text.lower()) in _FLAGS else text
                for text in written.unique()
            }
        )
    codes = split_codes(written)
    if len(unknown := written[codes.isna() & is_used]):
        raise UserError(
            f"{origin} has {counted(len(unknown), 'row')} whose {column} is not train, val or test, such as "
            f"{unknown.iloc[0]!r}. Correct or remove them. Without that column, the splits are made for you."
        )
    if not (codes[is_used] == TRAIN).any():
        raise UserError(f"{origin} has no train rows. Without its column {column}, splits are made for you.")
    return codes.fillna(TRAIN).astype(np.int8)


def _images(
    written: pd.Series, splits: pd.Series, is_used: pd.Series, rows: Rows, request: BuildRequest, root: Path
) -> tuple[pd.Series, Callable[[], FoundImages]]:
    """Each used row's id, and how to find its image."""
    if (column := str(written.name)) in rows.images:
        ids = written.fillna("").astype(str).str.replace(r"^.*[/\\]", "", regex=True)
        if ids.duplicated().any() or ids.isin(["", ".", ".."]).any():
            ids = splits.map(dict(enumerate(SPLITS))) + "-" + splits.groupby(splits).cumcount().astype(str)
        return ids[is_used], partial(embedded_images, rows.images[column], column, ids.tolist(), root)
    written = written[is_used]
    if len(empty := written.index[written.isna() | written.isin(NO_VALUE)]):
        raise UserError(
            f"{column} has {counted(len(empty), 'empty value')}, as in data row {empty[0] + 1}. "
            "Remove those rows."
        )
    table = request.table or Path()
    paths = Paths.of(written, request.folder or request.source or (table if table.is_dir() else table.parent))
    return paths.ids, partial(paths.find, request, root)


def _people(raw: pd.DataFrame, roles: Roles, table: pd.DataFrame, request: BuildRequest) -> pd.Series | None:
    ids, splits = table["image_id"], table["split"]
    named = (
        pd.DataFrame({c: without_unknown(raw[c]) for c in roles.people})
        if roles.people
        else people_in_paths(ids, raw[roles.target])
    )
    may_lack_people = not roles.people and (named.empty or named.isna().any(axis=None))
    if may_lack_people and missing_splits(splits.to_numpy(), request.select_on_test):
        others = raw.drop(columns=[roles.image, roles.target, *roles.biases])
        refuse_possible_people(others, raw[roles.target].nunique())
    if named.empty:
        return None
    if nameless := named.isna().all(axis="columns").sum():
        count = counted(nameless, "row")
        log.warning("%s is unknown in %s. Each counts as a person of its own.", named.columns[0], count)
    return people_of(named, ids, splits == TEST)


def _has_class(raw: pd.DataFrame, target: str, request: BuildRequest, origin: str) -> pd.Series:
    """A class may be called `unknown`, so only what programs write for an empty cell is none."""
    column = raw[target]
    is_empty = column.isna() | column.isin(set(NO_VALUE).difference(listed_for(column, request.known)))
    if is_empty.all():
        raise UserError(f"{target} is empty in every row of {origin}. Choose another --target.")
    if column[~is_empty].nunique() > (~is_empty).sum() / 2:
        raise UserError(f"{target} has another value in most rows. The target must be a column of classes.")
    if is_empty.any():
        count = f"{is_empty.sum():,} of {counted(len(raw), 'row')}"
        if not request.drop_classless:  # A blank often means "no finding", and pandas reads `None` as one.
            marks = ",".join(column[is_empty].dropna().unique())
            raise UserError(
                f"{target} is {marks or 'empty'} in {count}, such as data row {is_empty.argmax() + 1}. If "
                f"that means a class, {f'pass --known {marks}' if marks else 'fill it in'}. To leave those "
                "rows out, pass --drop-classless."
            )
        log.info("Left out, with no %s: %s.", target, count)
    return ~is_empty


_OPTIONS = (
    "target",
    "guiding",
    "seed",
    "fit",
    "person",
    "image",
    "cut",
    "unknown",
    "known",
    "drop_classless",
    "overlap",
    "select_on_test",
)
DATA_SET = DataSet(read, None, (), "unbiased", Preprocessing(fit="pad"), options=_OPTIONS, makes_splits=True)
