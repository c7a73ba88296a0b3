"""A user's own data set: a table of image path, split, target and bias columns."""

import logging
import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba.benchmark import store
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.benchmark.splits import SPLITS, TEST, split_codes
from multiceleba.benchmark.table import Benchmark
from multiceleba.datasets.recipe import (
    Recipe,
    attach_images,
    choose_biases,
    derived_name,
    requested_names,
    with_biases,
    with_shares,
)
from multiceleba.errors import UserError, counted, unknown_name
from multiceleba.files import read_limited
from multiceleba.names import ID_COLUMNS, IMAGE_ENDING, OFFICIAL, file_safe, fold
from multiceleba.sources.images import index_folder
from multiceleba.tabular import read_table

log = logging.getLogger(__name__)

MAX_BYTES = 1 << 30
MAX_VALUES = 1000
_FEWEST_PEOPLE = 5  # in the test split
_ROLES = {
    "image path": ID_COLUMNS,
    "split": ("split", "partition"),
    "target": ("target", "label", "class", "y"),
    "person": ("person", "personid", "identity", "subject", "subjectid", "patient", "patientid"),
}
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_RESERVED_NAMES = ("group", "cell", "image_id", "target", "file_name", "split")


def build(path: Path, recipe: Recipe, root: Path) -> Benchmark:
    name = file_safe(recipe.name) if recipe.name else _default_name(path, recipe, root)
    if name == OFFICIAL:
        raise UserError(f"Only the official split is named {OFFICIAL}. Choose another --name.")
    if recipe.biases is None:
        raise UserError("Name the table's bias columns, such as --biases background,colour.")
    if recipe.ids or recipe.mirror or (recipe.seed is not None and recipe.guiding is None):
        raise UserError("With --table, --ids and --mirror do not apply, and --seed needs --guiding.")
    wanted = [fold(bias) for bias in requested_names(recipe.biases)]
    raw = _read(path, [*wanted, fold(recipe.target or "")])
    roles = _find_roles(raw[[column for column in raw if fold(column) not in wanted]], path, recipe.target)
    needed = [column for column in raw if column in roles.values() or fold(column) in wanted]
    _require_filled(raw[needed], roles["image path"], path)

    base, ids = _relative_paths(raw[roles["image path"]], recipe.source or path.parent, path)
    for column in needed:
        if column == roles["target"] or fold(column) in wanted:
            _warn_of_merged_spellings(raw[column])
    target, targets = _encode(raw[roles["target"]], is_target=True)
    table = pd.DataFrame({"image_id": ids, "split": _splits(raw[roles["split"]], path), "target": targets})
    if "person" in roles:
        table["person"] = _people(raw[roles["person"]], table["split"])
    attributes = []
    for column in raw.columns:
        if fold(column) in wanted or (column not in roles.values() and _is_candidate(raw[column])):
            attribute, codes = _encode(raw[column])
            table[attribute.column] = codes
            attributes.append(attribute)

    table = table.sort_values("image_id", ignore_index=True)
    grouping = choose_biases(table, target, attributes, recipe.biases)
    if recipe.guiding:
        table = with_shares(table, grouping, recipe.guiding, recipe.seed)
    table, images = attach_images(
        table.assign(available=True), partial(index_folder, base, table["image_id"].tolist()), None, recipe
    )
    record = Record(
        name=name,
        target=target,
        attributes=with_biases(attributes, grouping),
        biases=grouping.bias_names,
        settings=(grouping.bias_names,),
        images=images,
        recipe={"table": str(path.absolute()), "guiding": recipe.guiding, "seed": recipe.seed},
    )
    return Benchmark.assemble(record, table)


def _default_name(path: Path, recipe: Recipe, root: Path) -> str:
    """After the file. Many are called metadata.csv, so one must not replace another's benchmark."""
    chosen = [recipe.target or "", (recipe.biases or "") if recipe.guiding else ""]
    stem = re.sub(r"[^a-z0-9._]+", "-", " ".join([path.stem, *chosen]).lower()).strip("-._") or "table"
    name = derived_name([stem], recipe.guiding or (), recipe.seed)
    if any(r.name == name and r.recipe.get("table") != str(path.absolute()) for r in store.records(root)):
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
        if found:
            roles[role] = found[0]
        elif role != "person":
            raise UserError(f"{path} has no {role} column. Name it one of: {', '.join(names)}.")
    return roles


def _require_filled(raw: pd.DataFrame, path_column: str, path: Path) -> None:
    for column in raw:
        empty = raw[raw[column].isna()]
        if len(empty):
            where = f"data row {empty.index[0] + 1}" if column == path_column else empty[path_column].iloc[0]
            raise UserError(
                f"{path} has {counted(len(empty), 'empty value')} of {column}, such as for {where}."
            )


def _relative_paths(paths: pd.Series, folder: Path, origin: Path) -> tuple[Path, pd.Series]:
    """Ids that do not depend on where the images lie, and the folder that they are relative to."""
    parts = [os.path.normpath(text.replace("\\", "/")) for text in paths]
    absolute = [os.path.abspath(os.path.join(folder, part)) for part in parts]  # noqa: PTH100, PTH118
    base = folder.absolute()
    if any(os.path.isabs(part) or part.startswith("..") for part in parts):  # noqa: PTH117
        base = Path(os.path.commonpath([part.rpartition(os.sep)[0] + os.sep for part in absolute]))
        parts = [os.path.relpath(part, base) for part in absolute]
    ids = pd.Series([part.replace(os.sep, "/") for part in parts])
    if len(repeated := ids[ids.duplicated()]):
        raise UserError(f"{origin} repeats {counted(len(repeated), 'image')}, such as {repeated.iloc[0]}.")
    return base, ids


def _splits(column: pd.Series, path: Path) -> pd.Series:
    codes = split_codes(column)
    if len(unknown := column[codes.isna()]):
        raise UserError(
            f"{path} has {counted(len(unknown), 'row')} whose split is not train, val or test, "
            f"such as {unknown.iloc[0]!r}."
        )
    for code, split in enumerate(SPLITS):
        if not (codes == code).any():
            raise UserError(f"{path} has no {split} rows. A benchmark needs train, val and test.")
    return codes.astype(np.int8)


def _people(column: pd.Series, splits: pd.Series) -> np.ndarray:
    tested = column[splits == TEST].drop_duplicates()
    if len(tested) < _FEWEST_PEOPLE:
        raise UserError(
            f"The column {column.name} has {counted(len(tested), 'value')} in the test split, too few people "
            "for the intervals to resample. Rename the column, and they resample images."
        )
    if len(shared := tested[tested.isin(column[splits != TEST])]):
        log.warning(
            "%s of %s in the test split, such as %r, occur in another split too. That can raise test scores.",
            counted(len(shared), "value"), column.name, shared.iloc[0],
        )  # fmt: skip
    return pd.factorize(column, sort=True)[0]


def _warn_of_merged_spellings(column: pd.Series) -> None:
    spellings = column.drop_duplicates()
    if len(merged := spellings[spellings.str.lower().duplicated()]):
        log.warning(
            "In %s, letter case is ignored: %r is one value with its other spelling.",
            column.name,
            merged.iloc[0],
        )


def _is_candidate(column: pd.Series) -> bool:
    """Whether a column that was not asked for looks like a label, and not like a note or a measurement."""
    is_usable = bool(fold(column.name)) and not column.hasnans
    return is_usable and 2 <= _comparable(column).nunique() <= min(100, len(column) // 4)


def _comparable(column: pd.Series) -> pd.Series:
    """Letter case, how an accent is encoded, and 1 against 1.0 make no difference."""
    numbers = pd.to_numeric(column.str.replace(",", "."), errors="coerce")
    return numbers if numbers.notna().all() else column.str.lower().str.normalize("NFC")


def _encode(column: pd.Series, is_target: bool = False) -> tuple[Attribute, np.ndarray]:
    """Number a column's values in sorted order."""
    codes, values = pd.factorize(_comparable(column), sort=True)
    original = str(column.name)
    if not 2 <= len(values) <= MAX_VALUES:
        raise UserError(f"{original} has {counted(len(values), 'value')}; a label needs 2 to {MAX_VALUES:,}.")
    name = f"{original}_label" if original in _RESERVED_NAMES and not is_target else original
    numbers = tuple(map(float, values)) if pd.api.types.is_numeric_dtype(values) else ()
    names = tuple(f"{original}={number:g}" for number in numbers) or tuple(values)
    return Attribute(name, original, names, numbers=numbers), codes.astype(np.int16)
