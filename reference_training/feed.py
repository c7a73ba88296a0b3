"""Images for the network: kept on the device when they fit, streamed when not, augmented by the batch."""

import shutil
import sys
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from multiceleba.benchmark.benchmark import Split
from multiceleba.errors import UserError
from multiceleba.loading.loader import to_device
from multiceleba.loading.pixels import Decoder, PixelCache, decoding_threads
from multiceleba.loading.preprocess import Preprocess
from multiceleba.sources.images import ImageFiles
from reference_training.augment import flip_and_shift, random_crops
from reference_training.hardware import Hardware

_DECODE_CHUNK = 256


class Feed:
    """It decodes on first use, and knows no labels."""

    def __init__(self, split: Split, size: int, hardware: Hardware) -> None:
        self._decoder = Decoder(split, size)
        self._has_files = isinstance(split.images, ImageFiles)
        self._size = size
        self._hardware = hardware
        self._pixels: torch.Tensor | PixelCache | None = None
        preprocess = Preprocess(
            split.benchmark.record.preprocessing, size, hardware.device, channels_last=True
        )
        is_fusable = hardware.compile and hardware.device.type == "cuda"
        self._preprocess = torch.compile(preprocess.__call__, dynamic=False) if is_fusable else preprocess

    def images(
        self, rows: np.ndarray, flip: bool = False, shift: int = 0, crop_area: float = 1
    ) -> torch.Tensor:
        if self._pixels is None:
            self._pixels = self._store()
        if isinstance(self._pixels, PixelCache):
            pixels = to_device(self._pixels[rows], self._hardware.device)
        else:
            pixels = self._pixels.index_select(0, to_device(rows, self._hardware.device))
        if flip or shift:
            pixels = flip_and_shift(pixels, flip, shift)
        if crop_area < 1:
            pixels = random_crops(pixels.permute(0, 3, 1, 2).float(), self._size, crop_area).permute(
                0, 2, 3, 1
            )
        return self._preprocess(pixels)

    def _store(self) -> torch.Tensor | PixelCache:
        count, side = len(self._decoder), self._decoder.side
        can_wait = self._has_files and not self._hardware.gains_by_decoding_ahead
        if can_wait or not self._hardware.has_room_for(count * side * side * 3):
            return PixelCache(self._decoder)
        pixels = torch.empty((count, side, side, 3), dtype=torch.uint8, device=self._hardware.device)
        chunks = np.split(np.arange(count), range(_DECODE_CHUNK, count, _DECODE_CHUNK))
        forks = count > 10_000 and _can_decode_in_workers()
        decoded: DataLoader[Any] = DataLoader(
            chunks,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=self._decode,
            num_workers=decoding_threads() if forks else 0,
            multiprocessing_context="fork" if forks else None,
            generator=torch.Generator(),  # Leaves the run's own random numbers alone.
        )
        bar = tqdm(decoded, "decoding", leave=False, delay=2, disable=None)
        for place, chunk in zip(pixels.split(_DECODE_CHUNK), bar, strict=True):
            if isinstance(chunk, UserError):
                raise chunk
            place.copy_(chunk)
        return pixels

    def _decode(self, rows: Any) -> torch.Tensor | UserError:
        try:
            return torch.from_numpy(self._decoder.decode(rows))
        except UserError as error:  # Raised in a worker, its message would gain a traceback.
            return error


def _can_decode_in_workers() -> bool:
    """Beyond a few threads, Pillow's Python code is the bottleneck. Spawned workers start too slowly."""
    if sys.platform != "linux" or torch.get_num_threads() <= 4:
        return False
    try:  # They hand their chunks over in shared memory, of which a container may have little.
        return shutil.disk_usage("/dev/shm").free > 1 << 30
    except OSError:
        return False
