"""Telling which image files show the same image, whatever their names and metadata."""

import hashlib
import io
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

import numpy as np
import simplejpeg
from PIL import Image
from tqdm.contrib.concurrent import thread_map

from multiceleba._util.errors import UserError
from multiceleba.sources.decoding import decode_pixels, deep_values
from multiceleba.sources.images import FoundImages, ImageFiles, ImageSource, file_names

_PER_TASK = 64
_JPEG_START = b"\xff\xd8\xff"
_UNREADABLE = (UserError, OSError, Image.DecompressionBombError)  # Such a file is named when it is loaded.


def content_keys(found: FoundImages) -> dict[str, str]:
    """By id. Equal keys mean equal pixels. Among JPEGs, only those whose previews match are decoded whole."""
    ids = found.index.index.tolist()
    places = found.index.assign(image_id=ids)
    files = ImageFiles(ImageSource(str(found.path)), places)
    rows, keys = list(range(len(ids))), {}
    if all(name.lower().endswith((".jpg", ".jpeg")) for name in file_names(places).tolist()):
        keys = _keys(files, rows, _preview)
        if _key(b"") not in (uses := Counter(keys.values())):
            rows = [row for row in rows if uses[keys[row]] > 1]
            return dict(zip(ids, (keys | _keys(files, rows, _stored_pixels)).values(), strict=True))
    return dict(zip(ids, _keys(files, rows, _shown_pixels).values(), strict=True))


def _keys(files: ImageFiles, rows: list[int], content: Callable[[bytes], bytes]) -> dict[int, str]:
    def of_task(start: int) -> list[str]:
        return [key_of(files.encoded(row)) for row in rows[start : start + _PER_TASK]]

    def key_of(data: bytes) -> str:
        with suppress(*_UNREADABLE):
            data = content(data)
        return _key(data)

    starts, name = range(0, len(rows), _PER_TASK), "comparing images"
    parts = thread_map(of_task, starts, max_workers=4, desc=name, unit_scale=_PER_TASK, delay=2, disable=None)
    return dict(zip(rows, chain.from_iterable(parts), strict=True))


def _key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _preview(data: bytes) -> bytes:
    """In grey at an eighth of the size. Empty for another format under a JPEG's name."""
    if not data.startswith(_JPEG_START):
        return b""
    try:
        return _with_size(
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=False)[..., 0]
        )
    except (ValueError, KeyError):  # Pillow is slower, and reads rarer kinds too.
        image = Image.open(io.BytesIO(data))
        image.draft("L", (1, 1))
        return _with_size(np.asarray(image))


def _stored_pixels(data: bytes) -> bytes:
    """A copy may have lost its orientation tag."""
    return _with_size(np.asarray(Image.open(io.BytesIO(data))))


def _shown_pixels(data: bytes) -> bytes:
    values = None if data.startswith(_JPEG_START) else deep_values(data)
    # Scaled, a brighter scan would look like a copy.
    return _with_size(decode_pixels(data, "") if values is None else values.astype(float))


def _with_size(pixels: np.ndarray) -> bytes:
    return repr(pixels.shape).encode() + pixels.tobytes()
