"""Telling which image files show the same image, whatever their names and metadata."""

import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from multiceleba.errors import UserError
from multiceleba.sources.decoding import decode_image

_FILES_PER_TASK = 64


def content_keys(folder: Path, ids: Sequence[str]) -> list[bytes]:
    """Equal keys mean equal pixels. Decoding would take far longer, so JPEGs alone are compared as coded."""
    are_jpegs = all(image_id.lower().endswith((".jpg", ".jpeg")) for image_id in ids)
    by_file: dict[object, bytes] = {}

    def key(image_id: str) -> bytes:
        path = folder / image_id
        status = path.stat()
        file = (status.st_dev, status.st_ino) if status.st_ino else image_id  # Links to it are read once.
        if file not in by_file:
            by_file[file] = hashlib.sha256(_content(path.read_bytes(), are_jpegs)).digest()[:16]
        return by_file[file]

    parts = [ids[start : start + _FILES_PER_TASK] for start in range(0, len(ids), _FILES_PER_TASK)]
    with ThreadPoolExecutor(4) as pool:
        done = pool.map(lambda part: list(map(key, part)), parts)
        keys = (key for part in done for key in part)
        return list(
            tqdm(keys, "comparing images", len(ids), unit="image", leave=False, delay=2, disable=None)
        )


def _content(data: bytes, as_coded: bool) -> bytes:
    with suppress(UserError, OSError, Image.DecompressionBombError):  # It is named when it is loaded.
        if as_coded and (image := Image.open(file := io.BytesIO(data))).format in ("JPEG", "MPO"):
            return repr(image.size).encode() + data[file.tell() :]  # Opening stops where the metadata ends.
        decoded = decode_image(data, "")
        return repr(decoded.size).encode() + decoded.tobytes()
    return data
