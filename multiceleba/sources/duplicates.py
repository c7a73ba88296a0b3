"""Telling which image files show the same image, whatever their names and metadata."""

import hashlib
import io
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import simplejpeg
from joblib import Parallel, cpu_count, delayed
from PIL import Image
from tqdm.auto import tqdm

from multiceleba._util.errors import UserError
from multiceleba.sources.decoding import decode_pixels, deep_values
from multiceleba.sources.images import FoundImages, ImageFiles, ImageSource, file_names

_FEWEST_PER_TASK, _MOST_TASKS = 256, 200
_MOST_FOR_THREADS = 50_000
"""Over small files, threads wait for each other. But processes take a second to start."""
_JPEG_START = b"\xff\xd8\xff"
_UNREADABLE = (UserError, OSError, Image.DecompressionBombError)  # Such a file is named when it is loaded.


def content_keys(found: FoundImages) -> pd.Series:
    """A number for each id, the same for equal pixels. Only JPEGs whose previews match are decoded whole."""
    places = found.index.assign(image_id=found.index.index)
    are_jpegs = file_names(places).astype(str).str.lower().str.endswith((".jpg", ".jpeg")).all()
    if are_jpegs and _key(b"") not in (keys := _keys(found.path, places, _preview)):
        is_shared = pd.Series(keys).duplicated(keep=False).to_numpy()
        keys[is_shared] = _keys(found.path, places[is_shared], _stored_pixels)
    else:
        keys = _keys(found.path, places, _shown_pixels)
    return pd.Series(pd.factorize(keys)[0], places.index)


def _keys(path: Path, places: pd.DataFrame, content: Callable[[bytes], bytes]) -> np.ndarray:
    size = max(_FEWEST_PER_TASK, len(places) // _MOST_TASKS)
    tasks = [delayed(_keys_of_task)(path, places[i : i + size], content) for i in range(0, len(places), size)]
    workers, kind = (min(4, cpu_count()), "processes") if len(places) > _MOST_FOR_THREADS else (4, "threads")
    parts = Parallel(workers, prefer=kind, return_as="generator")(tasks)
    shown = tqdm(parts, "comparing images", len(tasks), unit_scale=size, delay=2, disable=None)
    return np.fromiter(chain.from_iterable(shown), "S16")


def _keys_of_task(path: Path, places: pd.DataFrame, content: Callable[[bytes], bytes]) -> list[bytes]:
    files, keys = ImageFiles(ImageSource(str(path)), places), []
    for data in map(files.encoded, range(len(files))):
        try:
            keys.append(_key(content(data)))
        except _UNREADABLE:
            keys.append(_key(data))
    return keys


def _key(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _preview(data: bytes) -> bytes:
    """In grey at an eighth of the size. Empty for another format under a JPEG's name."""
    if not data.startswith(_JPEG_START):
        return b""
    try:
        return _with_size(
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=False)[..., 0]
        )
    except ValueError, KeyError:  # Pillow is slower, and reads rarer kinds too.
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
