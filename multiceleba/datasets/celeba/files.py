"""Reading CelebA's label files from any copy."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba.benchmark.splits import split_codes
from multiceleba.errors import UserError, counted
from multiceleba.files import read_limited
from multiceleba.names import ID_COLUMNS, fold
from multiceleba.sources.archives import MAX_LIST_BYTES
from multiceleba.sources.copies import Copy, FoundFile
from multiceleba.tabular import read_table

ATTRIBUTES = (
    "5_o_Clock_Shadow", "Arched_Eyebrows", "Attractive", "Bags_Under_Eyes", "Bald", "Bangs", "Big_Lips",
    "Big_Nose", "Black_Hair", "Blond_Hair", "Blurry", "Brown_Hair", "Bushy_Eyebrows", "Chubby",
    "Double_Chin", "Eyeglasses", "Goatee", "Gray_Hair", "Heavy_Makeup", "High_Cheekbones", "Male",
    "Mouth_Slightly_Open", "Mustache", "Narrow_Eyes", "No_Beard", "Oval_Face", "Pale_Skin", "Pointy_Nose",
    "Receding_Hairline", "Rosy_Cheeks", "Sideburns", "Smiling", "Straight_Hair", "Wavy_Hair",
    "Wearing_Earrings", "Wearing_Hat", "Wearing_Lipstick", "Wearing_Necklace", "Wearing_Necktie", "Young",
)  # fmt: skip
IMAGE_FOLDER = "img_align_celeba"
IMAGE_COUNT = 202_599
IMAGE_SIZE = (178, 218)
SYNTHETIC_MARK = "SYNTHETIC-CELEBA.txt"

_ATTRIBUTE_LIST, _SPLIT_LIST = "list_attr_celeba", "list_eval_partition"
# Hashes of parsed content, which is the same in every layout and with any line ends.
_LABELS_SHA256 = "522a454103f80ef3d292730d9cd68389429b25c4ef596b2a8f12e0d060975efb"
_PEOPLE_SHA256 = "cf88f50937e9608906e45ecf6e32a6ed38b6b9ff2ff606e99df79c8e86b11bf2"


def open_copy(path: Path) -> Copy:
    """A copy of CelebA, given its folder, a folder above it, a zip of it, or any part of it."""
    path = path.absolute()
    is_list = path.is_file() and path.suffix.lower() in (".txt", ".csv")
    copy = Copy(
        path.parent if is_list else path,
        _ATTRIBUTE_LIST,
        IMAGE_FOLDER,
        skipped=("img_celeba", "img_align_celeba_png"),
    )
    is_part = copy.path.stem.lower() in (IMAGE_FOLDER, "img", "anno", "eval")
    if is_part and not all(
        copy.files(f"{stem}.txt", f"{stem}.csv") for stem in (_ATTRIBUTE_LIST, _SPLIT_LIST)
    ):
        return open_copy(copy.path.parent)
    return copy


@dataclass(frozen=True, eq=False)
class Labels:
    table: pd.DataFrame
    """In ascending name order: `image_id`, `split`, the attributes as 0 and 1, and `person` if known."""
    official: bool
    synthetic: bool


def read_labels(copy: Copy) -> Labels:
    attributes = _read_attributes(_find(copy, _ATTRIBUTE_LIST))
    splits = _read_column(_find(copy, _SPLIT_LIST), attributes.index, ("partition", "split"))
    table = attributes.assign(split=splits.astype(np.int8))
    official = _hash(table.index.to_numpy(), table.to_numpy()) == _LABELS_SHA256
    for file in copy.files("identity_celeba.txt", "identity_celeba.csv")[:1]:
        table["person"] = _read_column(file, table.index, ("identity", "person", "celebid"))
        if official and _hash(table["person"].to_numpy()) != _PEOPLE_SHA256:
            raise UserError(f"{file.origin} does not hold CelebA's identities. Replace or remove it.")
    table["image_id"] = [image_name(number) for number in table.index.tolist()]
    return Labels(table.reset_index(drop=True), official, bool(copy.files(SYNTHETIC_MARK.lower())))


def image_name(number: int) -> str:
    return f"{number:06d}.jpg"


def read_image_names(path: Path) -> list[str]:
    """The images named in a list of ids, or in a table with a column of them."""
    table = read_table(read_limited(path, MAX_LIST_BYTES), str(path), ID_COLUMNS.__contains__)
    if list(table.columns[:2]) == [0, 1] and (
        len(table) == 1 or table[1].str.contains(".jpg", regex=False).any()
    ):
        raise UserError(f"{path} has several ids on a line. Put each on a line of its own.")
    return [image_name(number) for number in _by_number(table, str(path)).index.tolist()]


def _find(copy: Copy, stem: str) -> FoundFile:
    found = copy.files(f"{stem}.txt", f"{stem}.csv")
    if not found:
        raise UserError(
            f"Found no {stem}.txt or {stem}.csv in {copy.path}. Pass CelebA's folder as --source."
        )
    return found[0]


def _read_attributes(file: FoundFile) -> pd.DataFrame:
    by_folded = {fold(name): name for name in ATTRIBUTES}
    table = _by_number(
        read_table(file.read(), file.origin, by_folded.__contains__, as_text=False), file.origin
    )
    table = table.rename(columns=lambda name: by_folded.get(fold(name), name))
    names = [name for name in ATTRIBUTES if name in table]
    if not names:
        raise UserError(f"{file.origin} has no header line with CelebA's attribute names.")
    values = _whole_numbers(table[names], file.origin)
    allowed = (-1, 1) if (values == -1).any() else (0, 1)
    _refuse_where(table[names], (values != allowed[0]) & (values != 1), file.origin, f"{allowed[0]} or 1")
    return pd.DataFrame((values == 1).astype(np.int8), index=table.index, columns=names)


def _read_column(file: FoundFile, numbers: pd.Index, names: tuple[str, ...]) -> np.ndarray:
    """The one value that a two-column list gives each image."""
    raw = read_table(file.read(), file.origin, lambda name: name in (*ID_COLUMNS, *names), as_text=False)
    table = _by_number(raw, file.origin)
    if table.shape[1] != 1:
        raise UserError(f"{file.origin} should have two columns: the image and its {names[0]}.")
    if len(odd := numbers.symmetric_difference(table.index)):
        raise UserError(
            f"{file.origin} and the attribute list differ by {counted(len(odd), 'image')}, such as "
            f"{image_name(odd[0])}. One of them is cut short, or from another data set."
        )
    if names[0] != "partition":
        return _whole_numbers(table, file.origin)[:, 0]
    splits = split_codes(table.iloc[:, 0])
    _refuse_where(table, splits.isna().to_numpy()[:, None], file.origin, "0, 1 or 2")
    return splits.to_numpy()


def _by_number(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Index a list by image number and sort it, since copies circulate in other orders."""
    folded = [fold(name) for name in table.columns]
    position = next((folded.index(name) for name in ID_COLUMNS if name in folded), 0)
    ids = table.iloc[:, position].tolist()
    pattern = re.compile(r"(?:.*[/\\])??(\d{1,9})(?:\.0|\.jpg|\.png)?\s*", re.IGNORECASE)
    matches = [pattern.fullmatch(str(value)) for value in ids]
    if None in matches:
        raise UserError(f"{origin} has {ids[matches.index(None)]!r} where an image name should be.")
    numbers = pd.Index(np.array([int(match[1]) for match in matches if match], dtype=np.int64))
    if numbers.has_duplicates:
        raise UserError(f"{origin} lists {image_name(numbers[numbers.duplicated()][0])} more than once.")
    others = [i for i, name in enumerate(folded) if name and i != position]
    return table.iloc[:, others].set_axis(numbers).sort_index()


def _whole_numbers(table: pd.DataFrame, origin: str) -> np.ndarray:
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy()
    if values.dtype.kind == "f":
        _refuse_where(table, ~np.isfinite(values) | (values != np.trunc(values)), origin, "a whole number")
    return values.astype(np.int64, copy=False)


def _refuse_where(table: pd.DataFrame, wrong: np.ndarray, origin: str, expected: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        found = "nothing" if pd.isna(table.iat[row, column]) else str(table.iat[row, column])
        raise UserError(
            f"{origin} has {counted(wrong.sum(), 'wrong value')}: for {image_name(table.index[row])}, "
            f"{found} in place of {expected}. It may be cut short or edited."
        )


def _hash(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.astype("<i4").tobytes(order="C") for array in arrays)).hexdigest()
