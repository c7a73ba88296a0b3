"""Reading images where they lie: in a folder, or in a zip by their offsets."""

import io
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from PIL import Image

from multiceleba.errors import UserError

ZIP_COLUMNS = ["zip_offset", "zip_size", "zip_crc"]
_LOCAL_HEADER = struct.Struct("<8xH16xHH")  # compression, length of the name, length of the extra field


@dataclass(frozen=True)
class ImageSource:
    path: str
    """A zip, or the folder that image ids are relative to."""
    size: tuple[int, int] | None = None
    """Width and height, if all images share them."""


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            what = "cut short or damaged" if file.read(2) == b"PK" else "a web page or another kind of file"
        raise UserError(f"{path} is not a whole zip: it is {what}. Download it again.") from None


def index_zip(members: dict[str, zipfile.ZipInfo]) -> pd.DataFrame:
    """The columns that let `ImageReader` find each image without reading the zip's directory."""
    rows = [(member.header_offset, member.compress_size, member.CRC) for member in members.values()]
    return pd.DataFrame(rows, index=list(members), columns=ZIP_COLUMNS, dtype="int64")


class ImageReader:
    """The images of some rows of a table. It holds no open file, so threads and workers can share it."""

    def __init__(self, source: ImageSource | None, rows: pd.DataFrame) -> None:
        self._source = source
        self._ids = rows["image_id"].to_numpy(dtype=str)
        self._in_zip = rows[ZIP_COLUMNS].to_numpy() if ZIP_COLUMNS[0] in rows else None

    def __len__(self) -> int:
        return len(self._ids)

    def encoded(self, row: int) -> bytes:
        """The bytes of the image's file."""
        if self._source is None:
            raise UserError("This benchmark has labels only. Build it again without --labels-only.")
        path = Path(self._source.path)
        try:
            if self._in_zip is None:
                return (path / self._ids[row]).read_bytes()
            return _read_member(path, *self._in_zip[row].tolist())
        except (FileNotFoundError, NotADirectoryError):
            problem = f"{self._ids[row]} is no longer in {path}"
        except (struct.error, zlib.error):
            problem = f"{self._ids[row]} in {path} is damaged, or the zip has changed since the build"
        raise UserError(
            f"{problem}. Run the same `multiceleba build` with --source set to the images' place."
        )

    def __getitem__(self, row: int) -> Image.Image:
        return self.decode(row, self.encoded(row))

    def decode(self, row: int, data: bytes) -> Image.Image:
        assert self._source is not None
        try:
            image = Image.open(io.BytesIO(data))
            image.load()
        except (OSError, Image.DecompressionBombError) as error:
            raise UserError(f"{self._ids[row]} in {self._source.path} cannot be decoded: {error}") from error
        if self._source.size not in (None, image.size):
            raise UserError(
                f"{self._ids[row]} in {self._source.path} is {image.size} pixels, not {self._source.size}. "
                "Use the data set's own images, neither resized nor cropped."
            )
        if image.mode.startswith(("I", "F")):  # Pillow would clip it to white.
            raise UserError(f"{self._ids[row]} has more than 8 bits a pixel. Rescale such images to 8 bits.")
        return image if image.mode == "RGB" else image.convert("RGB")


def _read_member(path: Path, offset: int, size: int, crc: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        compression, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        file.seek(name_length + extra_length, io.SEEK_CUR)
        data = file.read(size)
    if compression == zipfile.ZIP_DEFLATED:
        data = zlib.decompress(data, wbits=-zlib.MAX_WBITS)
    if zlib.crc32(data) != crc:
        raise zlib.error("wrong checksum")
    return data
