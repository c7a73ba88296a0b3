"""Images inside Parquet or Arrow data, as Hugging Face stores them.

Parquet cannot give one image without unpacking its neighbours, and data in memory does not last. So the
files' bytes are copied once, unchanged, into a zip, which is then read like any other.
"""

import hashlib
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from multiceleba._util.errors import UserError
from multiceleba._util.files import new_file
from multiceleba.sources.images import FoundImages, index_zip

ARROW_ENDINGS = (".parquet", ".pq", ".arrow", ".feather")
BATCH_ROWS = 256
Batches = Callable[[], Iterable[pa.RecordBatch]]
"""Reads a table from its start, a few rows at a time."""


def batches_in(*paths: Path) -> Iterator[pa.RecordBatch]:
    """The rows of Parquet or Arrow files, one file after the other."""
    for path in paths:
        try:
            with pa.OSFile(str(path)) as file:
                start = file.read_at(6, 0)
                file.seek(0)
                if start.startswith(b"PAR1"):
                    parquet = pq.ParquetFile(file, page_checksum_verification=True)
                    for group in range(parquet.num_row_groups):  # Given all, it reads far ahead.
                        yield from parquet.iter_batches(BATCH_ROWS, [group])
                elif start == b"ARROW1":
                    reader = pa.ipc.open_file(file)
                    yield from map(reader.get_batch, range(reader.num_record_batches))
                else:
                    yield from pa.ipc.open_stream(file)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path} is not a whole Parquet or Arrow file: {error}") from error


def holds_images(kind: pa.DataType) -> bool:
    """Whether a column of this type has files' bytes, bare or as Hugging Face's `{bytes, path}`."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def embedded_images(batches: Batches, column: str, ids: Sequence[str], root: Path) -> FoundImages:
    """The images in a column, given a distinct id for each row. A row without bytes has none.

    The zip is named by its content, so a rebuild reuses it and never changes another benchmark's images.
    """

    def images() -> Iterator[tuple[str, bytes]]:
        cells = chain.from_iterable(batch.column(column).to_pylist() for batch in batches())
        for image_id, cell in zip(ids, cells, strict=True):
            if data := cell["bytes"] if isinstance(cell, dict) else cell:
                yield image_id, data

    digest, present = hashlib.sha256(), []
    for image_id, data in images():
        digest.update(f"{image_id}\0{len(data)}\0".encode() + data)
        present.append(image_id)
    path = root / "extracted" / f"{digest.hexdigest()[:16]}.zip"
    if not _is_whole(path):
        with new_file(path) as file, zipfile.ZipFile(file, "w") as copy:
            for number, (_, data) in enumerate(images()):  # An id need not be a valid name.
                copy.writestr(zipfile.ZipInfo(str(number)), data)
    with zipfile.ZipFile(path) as copy:
        return index_zip(path, dict(zip(present, copy.infolist(), strict=True)))


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as copy:
            return copy.testzip() is None
    except OSError, zipfile.BadZipFile, NotImplementedError:
        return False
