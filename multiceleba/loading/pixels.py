"""Decoding each image once, to a uint8 square."""

import logging
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from PIL import Image

from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.positioned import read_at, write_at
from multiceleba.loading.recycler import Recycler
from multiceleba.loading.squares import Squarer
from multiceleba.sources.images import ImageArray

log = logging.getLogger(__name__)
_IMAGES_PER_TASK = 16
_BYTES_READ_AHEAD = 32 << 20


def decoding_threads() -> int:
    return min(torch.get_num_threads(), 8)


class Decoder:
    """A split's images as squares, decoded by several threads."""

    def __init__(self, split: Split, size: int) -> None:
        self._images = split.images
        self._square = Squarer(split.benchmark.record.preprocessing, size)
        self._memory = Recycler(np.uint8)
        self.side = self._square.side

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
        pixels, threads = self.empty(len(rows)), decoding_threads()

        def fill(files: list[tuple[int, bytes]]) -> None:
            for position, data in files:
                pixels[position] = self._square(images.decode(rows[position], data, self._square.least_side))
            if keep:
                part = slice(files[0][0], files[-1][0] + 1)
                keep(rows[part], pixels[part])

        # Pillow releases the interpreter lock. Reading in its threads would hand the lock over too often.
        with ThreadPoolExecutor(threads) as pool:
            for files in self._read(rows, threads):
                step = min(_IMAGES_PER_TASK, max(1, len(files) // threads))
                list(pool.map(fill, (files[start : start + step] for start in range(0, len(files), step))))
        return pixels

    def _read(self, rows: np.ndarray, threads: int) -> Iterator[list[tuple[int, bytes]]]:
        """Positions with their files' bytes, in rounds that keep the threads busy and memory small."""
        files, held = [], 0
        for position, row in enumerate(rows):
            files.append((position, data := self._images.encoded(row)))
            held += len(data)
            if held >= _BYTES_READ_AHEAD and len(files) % threads == 0:
                yield files
                files, held = [], 0
        yield files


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
        is_kept = self._is_kept[rows]
        new_rows, copies = np.unique(rows[~is_kept], return_inverse=True)
        if len(new_rows) == len(rows):  # As in a first epoch: there is nothing to gather.
            return self._decoder.decode(rows, self._keep)
        pixels = self._decoder.empty(len(rows))
        for position in np.flatnonzero(is_kept):
            read_at(self._file, pixels[position].data, int(rows[position]) * pixels[0].nbytes)
        if len(new_rows):
            pixels[~is_kept] = self._decoder.decode(new_rows, self._keep)[copies]
        return pixels

    def _keep(self, rows: np.ndarray, pixels: np.ndarray) -> None:
        for row, image in zip(rows.tolist(), pixels, strict=True):
            if self._is_full:
                return
            try:
                is_whole = write_at(self._file, image.data, row * image.nbytes) == image.nbytes
            except OSError:
                is_whole = False
            if is_whole:
                self._is_kept[row] = True
            else:
                self._is_full = True
                log.warning("%s is full, so some images are decoded on every pass.", _cache_folder())


def _cache_folder() -> str:
    """On many systems /tmp is held in memory, and /var/tmp is meant for large files."""
    is_ours_to_choose = not {"TMPDIR", "TEMP", "TMP"} & os.environ.keys()
    return "/var/tmp" if is_ours_to_choose and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
