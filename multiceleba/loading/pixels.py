"""Decoding each image once, to a uint8 square."""

import logging
import mmap
import os
import tempfile
import weakref
from typing import Any

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.positioned import read_at, write_at
from multiceleba.loading.preprocess import resized
from multiceleba.loading.recycler import Recycler
from multiceleba.loading.squares import Squarer
from multiceleba.loading.threads import in_threads
from multiceleba.sources.images import ImageArray

log = logging.getLogger(__name__)


class Decoder:
    """A split's images as squares, decoded by several threads."""

    def __init__(self, split: Split, size: int) -> None:
        self._images = split.images
        self._square = Squarer(split.benchmark.record.preprocessing, size, resized)
        self._memory = Recycler(np.uint8)
        self.side = self._square.side
        self.reads_files = not isinstance(self._images, ImageArray)

    def __len__(self) -> int:
        return len(self._images)

    def empty(self, count: int) -> np.ndarray:
        return self._memory.borrow(count, self.side, self.side, 3)

    def square(self, row: int) -> np.ndarray:
        return self._square(self._images.decode(row, self._square.least_side))

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """Shaped (rows, side, side, 3). Each thread holds one file at a time."""
        if isinstance(self._images, ImageArray):
            stored = self._images.pixels(rows)
            is_ready = stored.shape[1:3] == (self.side, self.side)
            return stored if is_ready else np.array([self._square(one) for one in stored])
        pixels = self.empty(len(rows))
        in_threads(lambda place: np.copyto(pixels[place], self.square(rows[place])), range(len(rows)))
        return pixels


class PixelCache:
    """Keeps decoded images in a nameless temporary file.

    The system holds that file in memory while there is room, and on disk when there is not. It cannot go
    stale or outlive its users. If the disk fills, the rest is decoded each time.

    Each row has a fixed place, which only ever gets that row's pixels. So threads and forked processes
    share the file with no lock, and gain by each other's work. A pickled copy starts empty.
    """

    def __init__(self, decoder: Decoder, keeps: bool = True) -> None:
        self._decoder = decoder
        # Forked processes share a nameless map too.
        self._is_kept = np.frombuffer(mmap.mmap(-1, len(decoder) + 1), dtype=bool)
        self._is_full = not keeps
        self._file = tempfile.TemporaryFile(buffering=0, dir=_cache_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return PixelCache, (self._decoder,)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not self._decoder.reads_files:  # There is nothing to decode, so nothing worth keeping.
            return self._decoder.decode(rows)
        pixels, is_kept = self._decoder.empty(len(rows)), self._is_kept[rows]
        for place in np.flatnonzero(is_kept):
            read_at(self._file, pixels[place].data, int(rows[place]) * pixels[0].nbytes)
        missing = np.flatnonzero(~is_kept)
        new_rows, firsts, copies = np.unique(rows[missing], return_index=True, return_inverse=True)
        places = missing[firsts]
        in_threads(lambda n: self._decode(int(new_rows[n]), pixels[places[n]]), range(len(new_rows)))
        is_repeat = missing != places[copies]
        pixels[missing[is_repeat]] = pixels[places[copies[is_repeat]]]
        return pixels

    def _decode(self, row: int, square: np.ndarray) -> None:
        square[:] = self._decoder.square(row)
        if self._is_full:
            return
        try:
            is_whole = write_at(self._file, square.data, row * square.nbytes) == square.nbytes
        except OSError:
            is_whole = False
        if is_whole:
            self._is_kept[row] = True
        elif not self._is_full:  # Another thread may have said so.
            self._is_full = True
            log.warning("%s is full, so some images are decoded on every pass.", _cache_folder())


def _cache_folder() -> str:
    """On many systems /tmp is held in memory, and /var/tmp is meant for large files."""
    is_ours_to_choose = not {"TMPDIR", "TEMP", "TMP"} & os.environ.keys()
    return "/var/tmp" if is_ours_to_choose and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
