"""A folder with a subfolder for each class, as a table."""

import logging
from collections.abc import Sequence

import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import IMAGE_ENDING
from multiceleba.datasets.own.formats import split_in
from multiceleba.sources.tree import Tree

log = logging.getLogger(__name__)


def list_classes(tree: Tree, columns: Sequence[str]) -> pd.DataFrame:
    """From `[SPLIT/]CLASS/.../image` or `CLASS/SPLIT/.../image`. The folders below fill the `columns`."""
    paths = sorted(name for name in tree.walk() if IMAGE_ENDING.search(name.lower()))
    if garbled := [name for name in paths if name.encode(errors="replace").decode() != name]:
        raise UserError(f"The name of {garbled[0]} in {tree} is not UTF-8. Rename it.")
    levels = pd.DataFrame([path.split("/")[:-1] for path in paths])
    while levels.shape[1] > 1 and levels.iloc[:, 0].nunique() == 1 and not _are_splits(levels.iloc[:, 0]):
        levels = levels.iloc[:, 1:]  # A folder that only wraps the others.
    table = pd.DataFrame({"path": paths})
    if (level := next((n for n in levels.columns[:2] if _are_splits(levels[n])), None)) is not None:
        table["split"] = levels.pop(level).map(split_in, na_action="ignore")
    elif levels.shape[1] > 1:
        _refuse_stray_folders(levels, tree)
    if levels.empty:
        raise UserError(f"{tree} has no subfolders with images. It needs one for each class.")
    if levels.shape[1] <= len(columns):
        raise UserError(
            f"{tree} has no subfolders for the values of {columns[levels.shape[1] - 1]}, which would lie "
            "below each class's. Leave out that name, or give the labels in a --table."
        )
    classes = levels.iloc[:, 0]
    table["target"] = pd.Categorical(classes, ordered=True)  # Numbered as by torchvision's ImageFolder.
    if levels.shape[1] > len(columns) + 1:  # They may be people, or a bias that nobody named.
        table["subfolder"] = levels.iloc[:, len(columns) + 1]
    table[list(columns)] = levels.iloc[:, 1 : len(columns) + 1].to_numpy()
    if len(stray := table["path"][classes.isna()]):
        log.warning(
            "Left out, in no class's folder: %s, such as %s.", counted(len(stray), "image"), min(stray)
        )
    return table[classes.notna()].reset_index(drop=True)


def _are_splits(folders: pd.Series) -> bool:
    return all(map(split_in, folders.dropna().unique()))


def _refuse_stray_folders(levels: pd.DataFrame, tree: Tree) -> None:
    """Or `train`, `test` and `extra` would be three classes. A class of trains has no sibling `test`."""
    names = sorted(levels.iloc[:, 0].dropna().unique())
    below = levels.iloc[:, 1].groupby(levels.iloc[:, 0]).nunique()
    splits = [name for name in names if split_in(name)]
    if len(splits) > 1 or (splits and below[splits[0]] > 1 and below.min() == 0):
        other = next(name for name in names if name not in splits)
        raise UserError(f"{tree} has the split {splits[0]}, and {other}, which is none. Rename or move it.")
