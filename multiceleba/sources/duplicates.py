"""Telling which image files show the same image, whatever their names and metadata."""

import hashlib
import io
from contextlib import suppress
from itertools import chain

from PIL import Image
from tqdm.contrib.concurrent import thread_map

from multiceleba._util.errors import UserError
from multiceleba.sources.decoding import decode_image
from multiceleba.sources.images import FoundImages, ImageFiles, ImageSource

_PER_TASK = 64


def content_keys(found: FoundImages) -> dict[str, str]:
    """By id. Equal keys mean equal pixels. Decoding takes long, so JPEGs alone are compared as coded."""
    ids = found.index.index.tolist()
    files = ImageFiles(ImageSource(str(found.path)), found.index.assign(image_id=ids))
    are_jpegs = all(image_id.lower().endswith((".jpg", ".jpeg")) for image_id in ids)

    def keys(start: int) -> list[str]:
        rows = range(start, min(start + _PER_TASK, len(ids)))
        return [hashlib.sha256(_content(files.encoded(row), are_jpegs)).hexdigest()[:32] for row in rows]

    starts, name = range(0, len(ids), _PER_TASK), "comparing images"
    parts = thread_map(keys, starts, max_workers=4, desc=name, unit_scale=_PER_TASK, delay=2, disable=None)
    return dict(zip(ids, chain.from_iterable(parts), strict=True))


def _content(data: bytes, as_coded: bool) -> bytes:
    with suppress(UserError, OSError, Image.DecompressionBombError):  # It is named when it is loaded.
        if as_coded and (image := Image.open(file := io.BytesIO(data))).format in ("JPEG", "MPO"):
            return repr(image.size).encode() + data[file.tell() :]  # Opening stops where the metadata ends.
        decoded = decode_image(data, "")
        return repr(decoded.size).encode() + decoded.tobytes()
    return data
