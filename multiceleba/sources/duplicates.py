"""Telling which image files show the same image, whatever their names and metadata."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from PIL import Image
from tqdm import tqdm

from multiceleba._util.errors import UserError
from multiceleba.sources.decoding import decode_image
from multiceleba.sources.images import FoundImages, ImageFiles, ImageSource

_FILES_PER_TASK = 64


def content_keys(found: FoundImages) -> dict[str, str]:
    """By id. Equal keys mean equal pixels. Decoding takes long, so JPEGs alone are compared as coded."""
    ids = found.index.index.tolist()
    files = ImageFiles(ImageSource(str(found.path)), found.index.assign(image_id=ids))
    are_jpegs = all(image_id.lower().endswith((".jpg", ".jpeg")) for image_id in ids)

    def key(row: int) -> str:
        return hashlib.sha256(_content(files.encoded(row), are_jpegs)).hexdigest()[:32]

    parts = [
        range(len(ids))[start : start + _FILES_PER_TASK] for start in range(0, len(ids), _FILES_PER_TASK)
    ]
    with ThreadPoolExecutor(4) as pool:
        done = pool.map(lambda part: list(map(key, part)), parts)
        keys = (key for part in done for key in part)
        return dict(
            zip(
                ids,
                tqdm(keys, "comparing images", len(ids), unit="image", leave=False, delay=2, disable=None),
                strict=True,
            )
        )


def _content(data: bytes, as_coded: bool) -> bytes:
    with suppress(UserError, OSError, Image.DecompressionBombError):  # It is named when it is loaded.
        if as_coded and (image := Image.open(file := io.BytesIO(data))).format in ("JPEG", "MPO"):
            return repr(image.size).encode() + data[file.tell() :]  # Opening stops where the metadata ends.
        decoded = decode_image(data, "")
        return repr(decoded.size).encode() + decoded.tobytes()
    return data
