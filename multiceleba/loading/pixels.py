"""Decoding each image once, to a uint8 square."""

import logging
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from multiceleba.benchmark.table import Split
from multiceleba.loading.recycler import Recycler
from multiceleba.sources.images import ImageArray

log = logging.getLogger(__name__)
_IMAGES_PER_TASK = 16


class Decoder:
    """Makes squares as the benchmark says, no larger than `size` needs. Enlarging is left to batches."""

    def __init__(self, split: Split, size: int) -> None:
        self._images = split.images
        self._rule = split.benchmark.record.preprocessing
        self._memory = Recycler(np.uint8)
        # The margin that zooming leaves is the same on both sides.
        zoomed = size + 2 * round(size * (self._rule.zoom - 1) / 2)
        self.side = min(zoomed, self._rule.crop or zoomed)

    def __len__(self) -> int:
        return len(self._images)

    def empty(self, count: int) -> np.ndarray:
        return self._memory.borrow(count, self.side, self.side, 3)

    def decode(
        self, rows: np.ndarray, keep: Callable[[np.ndarray, np.ndarray], None] | None = None
    ) -> np.ndarray:
        """Shaped (rows, side, side, 3). The decoding threads call `keep` with each part's rows and pixels."""
        images = self._images
        if isinstance(images, ImageArray):  # There is nothing to decode, so nothing worth keeping.
            stored = images.pixels(rows)
            is_ready = stored.shape[1:3] == (self.side, self.side)
            return stored if is_ready else np.array([self._square(Image.fromarray(one)) for one in stored])
        pixels = self.empty(len(rows))
        # Pillow releases the interpreter lock. Reading in its threads would hand the lock over too often.
        files = [images.encoded(row) for row in rows]

        def fill(start: int) -> None:
            part = slice(start, start + _IMAGES_PER_TASK)
            for position in range(len(rows))[part]:
                pixels[position] = self._square(images.decode(rows[position], files[position]))
            if keep:
                keep(rows[part], pixels[part])

        with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
            list(pool.map(fill, range(0, len(rows), _IMAGES_PER_TASK)))
        return pixels

    def _square(self, image: Image.Image) -> np.ndarray:
        if self._rule.fit == "crop":
            side = self._rule.crop or min(image.size)
            left, top = (round((length - side) / 2) for length in image.size)
            image = image.crop((left, top, left + side, top + side))
        if image.size != (self.side, self.side):
            image = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        return np.asarray(image)


class PixelCache:
    """Keeps decoded images in a nameless temporary file.

    The system holds that file in memory while there is room, and on disk when there is not. It cannot go
    stale, be shared by accident or outlive the process. If the disk fills, the rest is decoded each time.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._slots = np.full(len(decoder), -1, dtype=np.int64)
        self._used = 0
        self._is_full = False
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(buffering=0, dir=_cache_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        slots = self._slots[rows]
        new_rows, copies = np.unique(rows[slots < 0], return_inverse=True)
        if len(new_rows) == len(rows):  # As in a first epoch: there is nothing to gather.
            return self._decoder.decode(rows, self._keep)
        pixels = self._decoder.empty(len(rows))
        with self._lock:
            for position in np.flatnonzero(slots >= 0):
                self._file.seek(slots[position] * pixels[0].nbytes)
                self._file.readinto(pixels[position].data)
        if len(new_rows):
            pixels[slots < 0] = self._decoder.decode(new_rows, self._keep)[copies]
        return pixels

    def _keep(self, rows: np.ndarray, pixels: np.ndarray) -> None:
        with self._lock:
            if self._is_full:
                return
            try:
                self._file.seek(self._used * pixels[0].nbytes)
                self._is_full = self._file.write(pixels.data) != pixels.nbytes
            except OSError:
                self._is_full = True
            if self._is_full:
                log.warning("%s is full, so some images are decoded on every pass.", _cache_folder())
            else:
                self._slots[rows] = self._used + np.arange(len(rows))
                self._used += len(rows)


def _cache_folder() -> str:
    """On many systems /tmp is held in memory, and /var/tmp is meant for large files."""
    is_ours_to_choose = not {"TMPDIR", "TEMP", "TMP"} & os.environ.keys()
    return "/var/tmp" if is_ours_to_choose and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
