"""CelebA's raw files: where to download them, and reading them from any copy."""

import hashlib
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba.benchmark.table import SPLIT_CODES
from multiceleba.errors import UserError, counted
from multiceleba.files import read_limited
from multiceleba.names import ID_COLUMNS, fold
from multiceleba.sources.copies import MAX_LIST_BYTES, Copy, FoundFile
from multiceleba.sources.download import RemoteFile, fetch, from_mirror, is_fetched
from multiceleba.tabular import read_table

log = logging.getLogger(__name__)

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
HOME_PAGE = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"
TERMS = f"""\
CelebA (Liu et al., 2015) is for non-commercial research only. Its images and anything derived from
them may not be exploited commercially, nor copied, published or distributed beyond one site of one
organisation. By using it you accept its terms: {HOME_PAGE}"""

_ATTRIBUTE_LIST, _SPLIT_LIST = "list_attr_celeba", "list_eval_partition"
# Hashes of parsed content, which is the same in every layout and with any line ends.
_LABELS_SHA256 = "522a454103f80ef3d292730d9cd68389429b25c4ef596b2a8f12e0d060975efb"
_PEOPLE_SHA256 = "cf88f50937e9608906e45ecf6e32a6ed38b6b9ff2ff606e99df79c8e86b11bf2"

_FILES = (  # name, bytes, SHA-256, Google Drive id
    ("list_attr_celeba.txt", 26_721_026,
     "f0e5da289d5ccf75ffe8811132694922b60f2af59256ed362afa03fefba324d0", "0B7EVK8r0v71pblRyaVFSWGxPY0U"),
    ("list_eval_partition.txt", 2_836_386,
     "fc955bcb3ef8fbdf7d5640d9a8693a8431b5f2ee291a5c1449a1549e7e073fe7", "0B7EVK8r0v71pY0NSMzRuSXJEVkk"),
    ("identity_CelebA.txt", 3_424_458,
     "c6143857c3e2630ac2da9f782e9c1232e5e59be993a9d44e8a7916c78a6158c0", "1_ee_0u7vcNLOfNLegJRHmolfH5ICW-XS"),
    ("img_align_celeba.zip", 1_443_490_838,
     "46fb89443c578308acf364d7d379fe1b9efb793042c0af734b6112e4fd3a8c74", "0B7EVK8r0v71pZjFTYXZWM3FlRnM"),
)  # fmt: skip


def remote_files(mirror: str | None = None) -> list[RemoteFile]:
    """The official files with their built-in addresses, or with `mirror/<name>` alone."""
    files = (RemoteFile(name, size, sha, _addresses(name), drive_id) for name, size, sha, drive_id in _FILES)
    return [from_mirror(file, mirror) for file in files]


def _addresses(name: str) -> tuple[str, ...]:
    from huggingface_hub import hf_hub_url

    hub = hf_hub_url(
        "Yuehao/celeba",
        name,
        repo_type="dataset",
        revision="35ebb31405e9da028409199a494f2e77eb10f253",
        endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None,
    )
    addresses = (hub, f"https://ftp.mi.fu-berlin.de/pub/cmb-data/celeba/{name}")
    if name.endswith(".zip"):
        return (*addresses, f"https://s3.amazonaws.com/pytorch-tutorial-assets/{name}")
    return addresses


def download(remotes: list[RemoteFile], folder: Path) -> Path:
    if not all(is_fetched(remote, folder) for remote in remotes):
        log.info("%s\nDownloading to %s", TERMS, folder)
    for remote in remotes:
        try:
            fetch(remote, folder)
        except UserError as error:
            raise UserError(
                f"{error}\nRun the command again to resume. Or get {', '.join(r.name for r in remotes)} "
                f"by hand from {HOME_PAGE}, put them in one folder, and pass it as --source."
            ) from None
    return folder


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
    if not pd.api.types.is_numeric_dtype(table.iloc[:, 0]):
        table = table.apply(lambda column: column.map(lambda word: SPLIT_CODES.get(fold(word), word)))
    splits = _whole_numbers(table, file.origin)
    _refuse_where(table, (splits < 0) | (splits > 2), file.origin, "0, 1 or 2")
    return splits[:, 0]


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
