"""Decoding each image once, to a uint8 square."""

import logging
import tempfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from multiceleba.benchmark.table import Split

log = logging.getLogger(__name__)


class Decoder:
    """Crops as the benchmark says, and shrinks to `size` if that is smaller. Enlarging is left to batches."""

    def __init__(self, split: Split, size: int) -> None:
        self._images = split.images
        self._crop = split.benchmark.record.preprocessing.crop
        self.side = min(size, self._crop or size)

    def __len__(self) -> int:
        return len(self._images)

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """Shaped (rows, side, side, 3). Pillow releases the interpreter lock, so threads share the work."""
        pixels = np.empty((len(rows), self.side, self.side, 3), dtype=np.uint8)

        def fill(positions: np.ndarray) -> None:
            for position in positions:
                pixels[position] = self._square(self._images[rows[position]])

        threads = min(torch.get_num_threads(), 8)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(np.arange(len(rows)), threads)))
        return pixels

    def _square(self, image: Image.Image) -> np.ndarray:
        side = self._crop or min(image.size)
        left, top = (round((length - side) / 2) for length in image.size)
        image = image.crop((left, top, left + side, top + side))
        if side != self.side:
            image = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        return np.asarray(image)


class PixelCache:
    """Keeps decoded images in a nameless temporary file.

    The system holds that file in memory while there is room, and on disk when there is not. It cannot go
    stale, be shared by accident or outlive the process. If the disk fills, the rest is decoded each time.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._slots = np.full(len(decoder), -1)
        self._used = 0
        self._is_full = False
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with self._lock:
            slots = self._slots[rows]
            new_rows, copies = np.unique(rows[slots < 0], return_inverse=True)
            pixels = np.empty((len(rows), self._decoder.side, self._decoder.side, 3), dtype=np.uint8)
            for position in np.flatnonzero(slots >= 0):
                self._file.seek(slots[position] * pixels[0].nbytes)
                self._file.readinto(pixels[position].data)
            if len(new_rows):
                decoded = self._decoder.decode(new_rows)
                for position, copy in zip(np.flatnonzero(slots < 0), copies, strict=True):
                    pixels[position] = decoded[copy]
                self._keep(new_rows, decoded)
            return pixels

    def _keep(self, rows: np.ndarray, pixels: np.ndarray) -> None:
        if self._is_full:
            return
        try:
            self._file.seek(self._used * pixels[0].nbytes)
            self._is_full = self._file.write(pixels.data) != pixels.nbytes
        except OSError:
            self._is_full = True
        if self._is_full:
            log.warning("%s is full, so some images are decoded on every pass.", tempfile.gettempdir())
        else:
            self._slots[rows] = self._used + np.arange(len(rows))
            self._used += len(rows)
