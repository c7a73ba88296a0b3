"""Reading images where they lie: in a folder, in a zip by their offsets, or in an array."""

import hashlib
import io
import os
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pandas as pd
from PIL import Image

from multiceleba._util.errors import UserError
from multiceleba.sources.decoding import decode_image, decode_pixels
from multiceleba.sources.deep_grey import GreyRange

ZIP_COLUMNS = ["zip_offset", "zip_size", "zip_crc"]
ARRAY_COLUMN = "array_row"
FILE_COLUMN = "file_size"
PATH_COLUMN = "file_path"  # only where files are not named as their ids
PLACE_COLUMNS = [*ZIP_COLUMNS, ARRAY_COLUMN, FILE_COLUMN, PATH_COLUMN]
_LOCAL_HEADER = struct.Struct("<8xH16xHH")  # compression, length of the name, length of the extra field
_USUAL_HEADER = 256  # bytes that hold most headers with their name and extra field


@dataclass(frozen=True)
class ImageSource:
    path: str
    """A zip, a .npy file, or the folder that image ids are relative to."""
    size: tuple[int, int] | None = None
    """Width and height, if all images share them."""


@dataclass(frozen=True)
class FoundImages:
    path: Path
    index: pd.DataFrame
    """A row for each image, by id, with its place in a zip or an array, or its size in a folder."""


def index_zip(archive: Path, members: dict[str, zipfile.ZipInfo]) -> FoundImages:
    """With the columns that let `ImageFiles` find each image without reading the zip's directory."""
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members.values()):
        raise UserError(f"{archive} uses an unusual compression. Unpack it.")
    rows = [(member.header_offset, member.compress_size, member.CRC) for member in members.values()]
    return FoundImages(archive, pd.DataFrame(rows, index=list(members), columns=ZIP_COLUMNS, dtype="int64"))


def index_folder(folder: Path, ids: Iterable[str]) -> FoundImages:
    """Those of `ids` that exist. Their sizes show later if they have been replaced."""
    sizes, prefix = {}, f"{folder}{os.sep}"
    for image_id in ids:
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(prefix + image_id)).st_mode):  # noqa: PTH116
                sizes[image_id] = status.st_size
    return FoundImages(folder, pd.Series(sizes, dtype="int64").to_frame(FILE_COLUMN))


def file_names(rows: pd.DataFrame) -> pd.Series:
    """Each row's path below the images' folder."""
    return rows[PATH_COLUMN if PATH_COLUMN in rows else "image_id"]


class ImageFiles:
    """The images of some rows of a table. It holds no open file, so threads and workers can share it."""

    def __init__(
        self, source: ImageSource | None, rows: pd.DataFrame, grey_range: GreyRange | None = None
    ) -> None:
        self._source, self._size = source, source.size if source else None
        self._grey_range = grey_range
        self._ids = file_names(rows).to_numpy(dtype=str)
        self._in_zip = rows[ZIP_COLUMNS].to_numpy() if ZIP_COLUMNS[0] in rows else None
        self._file_sizes = rows[FILE_COLUMN].to_numpy() if FILE_COLUMN in rows else None

    def __len__(self) -> int:
        return len(self._ids)

    def state(self) -> bytes:
        """It changes whenever an image does. A zip's members are held to their checksums instead."""
        if self._source is None or self._in_zip is not None:
            return b""
        times = np.zeros(len(self), dtype=np.int64)
        for row, image_id in enumerate(self._ids.tolist()):
            with suppress(OSError):  # Reading it will say what is wrong.
                times[row] = os.stat(f"{self._source.path}{os.sep}{image_id}").st_mtime_ns  # noqa: PTH116
        return times.tobytes()

    def encoded(self, row: int) -> bytes:
        """The bytes of the image's file."""
        if self._source is None:
            raise UserError("This benchmark has labels only. Build it again without --labels-only.")
        path = self._source.path
        try:
            if self._in_zip is not None:
                return _read_member(path, *self._in_zip[row].tolist())
            with open(f"{path}{os.sep}{self._ids[row]}", "rb", buffering=0) as file:  # noqa: PTH123
                data = file.read()
            if self._file_sizes is None or len(data) == self._file_sizes[row]:
                return data
            problem = f"{self._ids[row]} in {path} has changed since the build"
        except FileNotFoundError, NotADirectoryError:
            problem = f"{self._ids[row]} is no longer in {path}"
        except struct.error, zlib.error:
            problem = f"{self._ids[row]} in {path} is damaged, or the zip has changed since the build"
        raise UserError(
            f"{problem}. Run the same `multiceleba build` with --source set to the images' place."
        )

    def __getitem__(self, row: int) -> Image.Image:
        image = decode_image(self.encoded(row), self.origin(row), grey_range=self._grey_range)
        self._check_size(row, image.size)
        return image

    def decode(self, row: int, at_least: int | None = None) -> np.ndarray:
        """Images that must have one size are never reduced, so that it can be checked."""
        at_least = None if self._size else at_least
        pixels = decode_pixels(self.encoded(row), self.origin(row), at_least, self._grey_range)
        self._check_size(row, pixels.shape[1::-1])
        return pixels

    def origin(self, row: int) -> str:
        assert self._source is not None
        return f"{self._ids[row]} in {self._source.path}"

    def _check_size(self, row: int, size: tuple[int, ...]) -> None:
        if self._size not in (None, size):
            raise UserError(
                f"{self.origin(row)} is {size} pixels, not {self._size}. "
                "Use the data set's own images, neither resized nor cropped."
            )


class ImageArray:
    """The same for images that were generated, and stored as one uint8 array."""

    def __init__(self, source: ImageSource, rows: pd.DataFrame) -> None:
        self._path = source.path
        self._places = rows[ARRAY_COLUMN].to_numpy()

    def __len__(self) -> int:
        return len(self._places)

    def state(self) -> bytes:
        """The file is named by its content."""
        return Path(self._path).name.encode()

    def pixels(self, rows: np.ndarray | int) -> np.ndarray:
        try:
            path = Path(self._path)
            _check_array(path, path.stat().st_mtime_ns)
            return np.array(np.load(path, mmap_mode="r")[self._places[rows]])
        except FileNotFoundError, EOFError, ValueError, TypeError, SyntaxError, TokenError:
            raise UserError(f"{self._path} is gone or damaged. Run the same `multiceleba build`.") from None

    def decode(self, row: int, at_least: int | None = None) -> np.ndarray:
        return self.pixels(row)

    def encoded(self, row: int) -> bytes:
        buffer = io.BytesIO()
        self[row].save(buffer, "PNG")
        return buffer.getvalue()

    def __getitem__(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels(row))


Images = ImageFiles | ImageArray


def open_images(
    source: ImageSource | None, rows: pd.DataFrame, grey_range: GreyRange | None = None
) -> Images:
    return (
        ImageArray(source, rows) if source and ARRAY_COLUMN in rows else ImageFiles(source, rows, grey_range)
    )


def array_name(pixels: np.ndarray) -> str:
    """Named by its content, damage shows, and a rebuild never changes another benchmark's images."""
    return f"{hashlib.sha256(pixels.data).hexdigest()[:16]}.npy"


@lru_cache
def _check_array(path: Path, modified: int) -> None:
    """Once in a process, and again if the file is written to."""
    pixels = np.load(path, mmap_mode="r")
    is_named_by_content = re.fullmatch(r"[0-9a-f]{16}", path.stem)
    if pixels.dtype != np.uint8 or (is_named_by_content and array_name(pixels) != path.name):
        raise ValueError("wrong checksum")


def _read_member(path: str, offset: int, size: int, crc: int) -> bytes:
    """With few calls to the system, since each hands the interpreter lock to another thread."""
    file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        os.lseek(file, offset, os.SEEK_SET)
        data = os.read(file, _USUAL_HEADER + size)
        compression, *lengths = _LOCAL_HEADER.unpack_from(data)
        start = _LOCAL_HEADER.size + sum(lengths)
        while len(data) < start + size and (rest := os.read(file, start + size - len(data))):
            data += rest
    finally:
        os.close(file)
    data = data[start : start + size]
    if compression == zipfile.ZIP_DEFLATED:
        data = zlib.decompress(data, wbits=-zlib.MAX_WBITS)
    if zlib.crc32(data) != crc:
        raise zlib.error("wrong checksum")
    return data
