"""A user's own data set: a table of image path, split, target and bias columns."""

import os
import re
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba._util.delimited import read_table
from multiceleba._util.errors import UserError, counted, unknown_name
from multiceleba._util.files import read_limited
from multiceleba._util.names import ID_COLUMNS, IMAGE_ENDING, fold
from multiceleba.benchmark import store
from multiceleba.benchmark.record import Preprocessing, Provenance
from multiceleba.benchmark.splits import SPLITS, TEST, TRAIN, split_codes
from multiceleba.datasets.data_set import Contents, DataSet
from multiceleba.datasets.labels import encode
from multiceleba.datasets.people import PERSON_COLUMNS, people_of
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.images import FoundImages
from multiceleba.sources.tree import ARCHIVE_ENDINGS, Tree

MAX_BYTES = 1 << 30
_FILES_TRIED = 100
_ROLES = {
    "image path": ID_COLUMNS,
    "split": ("split", "partition"),
    "target": ("target", "label", "class", "y"),
}
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_RESERVED_NAMES = ("group", "cell", "image_id", "target", "file_name", "split")


def read(request: BuildRequest, root: Path) -> Contents:
    assert request.table
    path = request.table
    if not request.bias_names:
        raise UserError("Name the table's bias columns, such as --biases background,colour.")
    if request.seed is not None and request.guiding is None:
        raise UserError("With --table, --seed needs --guiding.")
    name = request.name or _default_name(path, request, root)
    wanted = list(map(fold, request.bias_names))
    raw = _read(path, [*wanted, fold(request.target or ""), fold(request.person or ""), *PERSON_COLUMNS])
    roles = _find_roles(raw[[column for column in raw if fold(column) not in wanted]], path, request.target)
    people = _person_columns(raw.columns, request.person, [*wanted, fold(roles["target"])])
    needed = [column for column in raw if column in (*roles.values(), *people) or fold(column) in wanted]
    _require_filled(raw[needed], roles["image path"], path)

    base, ids = _relative_paths(raw[roles["image path"]], request.source or path.parent)
    table = pd.DataFrame({"image_id": ids, "split": _splits(raw[roles["split"]], path)})
    if len(repeated := ids[table.duplicated()]):
        raise UserError(f"{path} repeats {counted(len(repeated), 'image')}, such as {repeated.iloc[0]}.")
    if people:
        table["person"] = people_of(raw[people], table["split"] == TEST)
    target, table["target"] = encode(raw[roles["target"]], roles["target"])
    attributes = []
    for column in raw.columns:
        is_wanted = fold(column) in wanted
        if is_wanted or (column not in needed and _is_candidate(raw[column])):
            with nullcontext() if is_wanted else suppress(UserError):
                title = f"{column}_label" if column in _RESERVED_NAMES else column
                attribute, codes = encode(raw[column], title)
                table[attribute.column] = codes
                attributes.append(attribute)

    provenance = Provenance(str(path.absolute()), request.shares, request.seed)
    record = {"name": name, "target": target, "attributes": tuple(attributes), "provenance": provenance}
    return Contents(table, lambda: _find_images(base, ids, request, root), record)


def _find_images(base: Path, ids: pd.Series, request: BuildRequest, root: Path) -> FoundImages:
    tree, tried = Tree(base), ids[:_FILES_TRIED].tolist()
    if base.is_file() and base.name.lower().endswith(ARCHIVE_ENDINGS):  # It may wrap them in a folder.
        tree = Tree.open(base, root)
        tree = next(iter(tree.folders_with(fits=lambda folder: len(folder.images(tried).index))), tree)
    # Even a build without images looks at those that are at hand, since a leak would raise its scores too.
    are_absent = request.labels_only and not request.partial and tree.images(tried).index.empty
    return tree.images([] if are_absent else ids.tolist())


def _default_name(path: Path, request: BuildRequest, root: Path) -> str:
    """After the file. Many are called metadata.csv, so one must not replace another's benchmark."""
    chosen = [request.target or "", (request.biases or "") if request.guiding else ""]
    stem = re.sub(r"[^a-z0-9._]+", "-", " ".join([path.stem, *chosen]).lower()).strip("-._") or "table"
    name, source = request.derived_name(stem), str(path.absolute())
    if any(r.name == name and r.provenance.source != source for r in store.records(root)):
        raise UserError(f"A benchmark named {name} was built from other files. Give this one a --name.")
    return name


def _read(path: Path, requested: list[str]) -> pd.DataFrame:
    known = {name for names in (*_ROLES.values(), requested) for name in names if name}
    raw = read_table(read_limited(path, MAX_BYTES), str(path), known.__contains__)
    raw = raw.loc[:, raw.columns != ""].rename(columns=str)
    if len(twice := raw.columns[raw.columns.map(fold).duplicated()]):
        raise UserError(f"{path} has two columns named {twice[0]}.")
    return raw.apply(lambda column: column.str.strip().mask(column.str.strip().isin(_MISSING)))


def _find_roles(raw: pd.DataFrame, path: Path, target: str | None) -> dict[str, str]:
    by_folded = {fold(column): column for column in raw.columns}
    if target and fold(target) not in by_folded:
        raise unknown_name("column", target, raw.columns)
    roles = {}
    for role, names in (_ROLES | ({"target": (fold(target),)} if target else {})).items():
        found = [by_folded[name] for name in names if name in by_folded]
        if role == "target" and len(found) > 1:
            raise UserError(f"In {path}, the target could be {' or '.join(found)}. Choose one with --target.")
        if role == "image path":  # Beside the files' names, `image_id` is often a bare key.
            found.sort(key=lambda column: not IMAGE_ENDING.search(str(raw[column].iloc[0]).lower()))
        if not found:
            raise UserError(f"{path} has no {role} column. Name it one of: {', '.join(names)}.")
        roles[role] = found[0]
    return roles


def _person_columns(columns: pd.Index, named: str | None, labels: list[str]) -> list[str]:
    if named and fold(named) not in columns.map(fold):
        raise unknown_name("column", named, columns)
    names = PERSON_COLUMNS.difference(labels) | ({fold(named)} if named else set())
    return [column for column in columns if fold(column) in names]


def _require_filled(raw: pd.DataFrame, path_column: str, path: Path) -> None:
    for column in raw:
        empty = raw[raw[column].isna()]
        if len(empty):
            where = f"data row {empty.index[0] + 1}" if column == path_column else empty[path_column].iloc[0]
            raise UserError(
                f"{path} has {counted(len(empty), 'empty value')} of {column}, such as for {where}."
            )


def _relative_paths(paths: pd.Series, folder: Path) -> tuple[Path, pd.Series]:
    """Ids that do not depend on where the images lie, and the folder that they are relative to."""
    parts = [os.path.normpath(text.replace("\\", "/")) for text in paths]
    absolute = [os.path.abspath(os.path.join(folder, part)) for part in parts]  # noqa: PTH100, PTH118
    base = folder.absolute()
    if any(os.path.isabs(part) or part.startswith("..") for part in parts):  # noqa: PTH117
        base = Path(os.path.commonpath([part.rpartition(os.sep)[0] + os.sep for part in absolute]))
        parts = [os.path.relpath(part, base) for part in absolute]
    return base, pd.Series([part.replace(os.sep, "/") for part in parts])


def _splits(column: pd.Series, path: Path) -> pd.Series:
    codes = split_codes(column)
    if len(unknown := column[codes.isna()]):
        raise UserError(
            f"{path} has {counted(len(unknown), 'row')} whose split is not train, val or test, "
            f"such as {unknown.iloc[0]!r}."
        )
    for code in (TRAIN, TEST):
        if not (codes == code).any():
            raise UserError(f"{path} has no {SPLITS[code]} rows. A benchmark needs train and test.")
    return codes.astype(np.int8)


def _is_candidate(column: pd.Series) -> bool:
    """Whether a column that was not asked for looks like a label, and not like a note or a measurement."""
    is_usable = bool(fold(column.name)) and not column.hasnans
    return is_usable and column.drop_duplicates().str.lower().nunique() <= min(100, len(column) // 4)


_OPTIONS = ("target", "guiding", "seed", "fit", "person", "overlap", "select_on_test")
DATA_SET = DataSet(read, None, (), "unbiased", Preprocessing(fit="pad"), options=_OPTIONS)
