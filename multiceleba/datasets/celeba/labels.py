"""CelebA's attributes, and reading them from any copy."""

import hashlib
import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from multiceleba._util.delimited import read_table
from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import ID_COLUMNS, fold
from multiceleba.benchmark.record import Attribute
from multiceleba.benchmark.splits import split_codes
from multiceleba.datasets.celeba.copies import ATTRIBUTE_LIST, IMAGE_COUNT, SPLIT_LIST, Copy
from multiceleba.datasets.celeba.pictures import image_name
from multiceleba.datasets.celeba.shards import Shards

ATTRIBUTES = (
    "5_o_Clock_Shadow", "Arched_Eyebrows", "Attractive", "Bags_Under_Eyes", "Bald", "Bangs", "Big_Lips",
    "Big_Nose", "Black_Hair", "Blond_Hair", "Blurry", "Brown_Hair", "Bushy_Eyebrows", "Chubby",
    "Double_Chin", "Eyeglasses", "Goatee", "Gray_Hair", "Heavy_Makeup", "High_Cheekbones", "Male",
    "Mouth_Slightly_Open", "Mustache", "Narrow_Eyes", "No_Beard", "Oval_Face", "Pale_Skin", "Pointy_Nose",
    "Receding_Hairline", "Rosy_Cheeks", "Sideburns", "Smiling", "Straight_Hair", "Wavy_Hair",
    "Wearing_Earrings", "Wearing_Hat", "Wearing_Lipstick", "Wearing_Necklace", "Wearing_Necktie", "Young",
)  # fmt: skip
_BY_FOLDED = {fold(name): name for name in ATTRIBUTES}
SYNTHETIC_MARK = "SYNTHETIC-CELEBA.txt"
_PERSON_COLUMNS = ("identity", "person", "celebid")
_LAST_OF_TRAIN_AND_VAL = (162_770, 182_637)

_flag = partial(Attribute, numbers=(-1, 1))
TARGET = _flag("High_Cheekbones", "High_Cheekbones", ("low cheekbones", "high cheekbones"))
NAMED_BIASES = (
    _flag("gender", "Male", ("female", "male"), guiding=(1, 0)),
    _flag("age", "Young", ("old", "young"), guiding=(0, 1)),
    _flag("mouth", "Mouth_Slightly_Open", ("mouth closed", "mouth open"), guiding=(0, 1)),
    _flag("smiling", "Smiling", ("not smiling", "smiling"), guiding=(0, 1)),
)
# Hashes of parsed content, which is the same in every layout and with any line ends.
_LABELS_SHA256 = "522a454103f80ef3d292730d9cd68389429b25c4ef596b2a8f12e0d060975efb"
_PEOPLE_SHA256 = "cf88f50937e9608906e45ecf6e32a6ed38b6b9ff2ff606e99df79c8e86b11bf2"


def attribute(name: str) -> Attribute:
    known = {named.original_name: named for named in (TARGET, *NAMED_BIASES)}
    return known.get(name) or _flag(name, name, (f"not {name}", name))


@dataclass(frozen=True, eq=False)
class Labels:
    table: pd.DataFrame
    """In ascending name order: `image_id`, `split`, the attributes as 0 and 1, and `person` if known."""
    official: bool
    synthetic: bool
    origin: str


def read_labels(copy: Copy) -> Labels:
    shards = None if copy.file(ATTRIBUTE_LIST) else copy.shards
    table = _from_shards(shards) if shards else _from_lists(copy)
    official = (
        _hash(table.index.to_numpy(), table.drop(columns="person", errors="ignore").to_numpy())
        == _LABELS_SHA256
    )
    if copy.file("identity_celeba"):
        data, origin = _read(copy, "identity_celeba")
        table["person"] = _read_column(data, origin, table.index, _PERSON_COLUMNS)
        if official and _hash(table["person"].to_numpy()) != _PEOPLE_SHA256:
            raise UserError(f"{origin} does not hold CelebA's identities. Replace or remove it.")
    table["image_id"] = [image_name(number) for number in table.index.tolist()]
    is_synthetic = bool(copy.file(SYNTHETIC_MARK.removesuffix(".txt")))
    return Labels(table.reset_index(drop=True), official, is_synthetic, str(shards or copy))


def _from_lists(copy: Copy) -> pd.DataFrame:
    data, origin = _read(copy, ATTRIBUTE_LIST)
    raw = read_table(data, origin, _BY_FOLDED.__contains__, as_text=False)
    if (attributes := _attributes_in(_by_number(raw, origin), origin)).columns.empty:
        raise UserError(f"{origin} has no header line with CelebA's attribute names.")
    splits = _read_column(*_read(copy, SPLIT_LIST), attributes.index, ("partition", "split"))
    return attributes.assign(split=splits.astype(np.int8))


def _from_shards(shards: Shards) -> pd.DataFrame:
    """Some copies have one split, and one swaps validation and test. The images' numbers tell them too."""
    origin = f"The table of {shards}"
    rows = _by_number(shards.table, origin)
    if (table := _attributes_in(rows, origin)).columns.empty:
        raise UserError(
            f"Found {shards}, but no column of theirs is named as one of CelebA's attributes. "
            f"Put {ATTRIBUTE_LIST}.txt and {SPLIT_LIST}.txt beside them."
        )
    goes_by_number = len(rows) == IMAGE_COUNT or set(rows["split"].unique()) != {0, 1, 2}
    splits = np.searchsorted(_LAST_OF_TRAIN_AND_VAL, rows.index) if goes_by_number else rows["split"]
    table["split"] = splits.astype(np.int8)
    if people := [name for name in rows.columns if fold(name) in _PERSON_COLUMNS]:
        table["person"] = _whole_numbers(rows[people], origin)[:, 0]
    return table


def _read(copy: Copy, stem: str) -> tuple[bytes, str]:
    """A list's content, and its name for messages."""
    if (found := copy.file(stem)) is None:
        raise UserError(f"Found no {stem}.txt or {stem}.csv in {copy}. Pass CelebA's folder as --source.")
    folder, name = found
    return folder.read(name), f"{name} in {folder}"


def _attributes_in(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    table = table.rename(columns=lambda name: _BY_FOLDED.get(fold(name), name))
    names = [name for name in ATTRIBUTES if name in table]
    values = _whole_numbers(table[names], origin)
    allowed = (-1, 1) if (values == -1).any() else (0, 1)
    _refuse_where(table[names], (values != allowed[0]) & (values != 1), origin, f"{allowed[0]} or 1")
    return pd.DataFrame((values == 1).astype(np.int8), index=table.index, columns=names)


def _read_column(data: bytes, origin: str, numbers: pd.Index, names: tuple[str, ...]) -> np.ndarray:
    """The one value that a two-column list gives each image."""
    raw = read_table(data, origin, lambda name: name in (*ID_COLUMNS, *names), as_text=False)
    table = _by_number(raw, origin)
    if table.shape[1] != 1:
        raise UserError(f"{origin} should have two columns: the image and its {names[0]}.")
    if len(odd := numbers.symmetric_difference(table.index)):
        raise UserError(
            f"{origin} and the attribute list differ by {counted(len(odd), 'image')}, such as "
            f"{image_name(odd[0])}. One of them is cut short, or from another data set."
        )
    if names[0] != "partition":
        return _whole_numbers(table, origin)[:, 0]
    splits = split_codes(table.iloc[:, 0])
    _refuse_where(table, splits.isna().to_numpy()[:, None], origin, "0, 1 or 2")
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
        row, column = np.argwhere(wrong)[0].tolist()
        found = "nothing" if pd.isna(table.iat[row, column]) else str(table.iat[row, column])
        raise UserError(
            f"{origin} has {counted(wrong.sum(), 'wrong value')}: for {image_name(table.index[row])}, "
            f"{found} in place of {expected}. It may be cut short or edited."
        )


def _hash(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.astype("<i4").tobytes(order="C") for array in arrays)).hexdigest()
