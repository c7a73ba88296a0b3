"""The one source of batches, behind the loader and the trainer."""

import shutil
import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.loading import ranks
from multiceleba.loading.augment import Augmentation
from multiceleba.loading.pixels import Decoder, PixelCache
from multiceleba.loading.preprocess import PixelsToImages
from multiceleba.loading.threads import thread_count
from multiceleba.loading.transform import ImageTransform, Transform, find_transform
from multiceleba.loading.workers import Workers

_DECODE_CHUNK = 256


class BatchSource:
    """From rows to normalised images on a device. It decodes each image once, and knows no labels.

    Args:
        size: The images' side. By default the benchmark's own.
        augmentation: Applied to training batches.
        transform: Applied to each image of a training batch, before `augmentation`.
        resident: Keep the decoded images on the device, if they leave room to train.
        cached: Keep them at all. A single pass gains nothing by it.
    """

    def __init__(
        self,
        split: Split,
        size: int | None,
        device: torch.device,
        augmentation: Augmentation = Augmentation(),  # noqa: B008
        *,
        transform: str | Transform | None = None,
        resident: bool = False,
        cached: bool = True,
        channels_last: bool = False,
        compile: bool = False,
    ) -> None:
        rule = split.benchmark.record.preprocessing
        self.size, self.device = size or rule.size, device
        self._decoder = Decoder(split, self.size)
        self._cache = PixelCache(self._decoder, keeps=cached)
        self._augmentation = augmentation
        # A GPU would wait for each batch. A CPU decodes either way, and a short run skips most images.
        self._decodes_ahead = resident and (device.type != "cpu" or not self._decoder.reads_files)
        preprocess = PixelsToImages(rule, self.size, device, channels_last)
        compiles = compile and device.type != "cpu"  # On a CPU, NumPy does the work.
        self._preprocess = torch.compile(preprocess.__call__, dynamic=False) if compiles else preprocess
        self._workers: Workers | None = None
        self._workers_finish = False
        if transform is not None:
            each = ImageTransform(find_transform(transform), rule, self.size)
            # On a CPU, torch's threads would compete with the workers, which are on the next batch by then.
            self._workers_finish = (
                device.type == "cpu" and augmentation == Augmentation() and not channels_last
            )
            if self._workers_finish:
                fill = partial(_fill_finished, self._cache, each, preprocess)
                self._workers = Workers(fill, (3, self.size, self.size), np.float32)
            else:
                self._workers = Workers(partial(_fill, self._cache, each), each.shape, each.dtype)

    def __len__(self) -> int:
        return len(self._decoder)

    def fetch(self, rows: np.ndarray, train: bool = False) -> torch.Tensor:
        """A training batch's randomness comes from torch's global generator."""
        if not (train and self._workers):
            return self.finish(self.pixels(rows), train)
        return self.finish(self.start(rows, None)(), train)

    def start(self, rows: np.ndarray, generator: torch.Generator | None) -> Callable[[], torch.Tensor]:
        """Begin to transform these images, if there is a transform. Return what gives `finish` its input."""
        if not self._workers:
            return partial(self.pixels, rows)
        # The ranks take the seeds in turn, as they do the rows.
        seeds = torch.randint(2**62, (len(rows), ranks.world_size()), generator=generator, device="cpu")
        result = self._workers.start(rows, seeds[:, ranks.rank()].numpy())
        return lambda: to_device(result(), self.device)

    @property
    def has_transform(self) -> bool:
        return self._workers is not None

    def pixels(self, rows: np.ndarray) -> torch.Tensor:
        """As uint8 (rows, side, side, 3)."""
        if self._resident is None:
            return to_device(self._cache[rows], self.device)
        return self._resident.index_select(0, to_device(rows, self.device))

    def finish(self, pixels: torch.Tensor, train: bool) -> torch.Tensor:
        if train and self._workers_finish:
            return pixels
        return self._preprocess(self._augmentation(pixels, self.size) if train else pixels)

    @cached_property
    def _resident(self) -> torch.Tensor | None:
        count, side = len(self), self._decoder.side
        if not (self._decodes_ahead and has_room_for(count * side * side * 3, self.device)):
            return None
        pixels = torch.empty((count, side, side, 3), dtype=torch.uint8, device=self.device)
        chunks = np.split(np.arange(count), range(_DECODE_CHUNK, count, _DECODE_CHUNK))
        forks = count > 10_000 and _can_decode_in_workers()
        decoded: DataLoader[Any] = DataLoader(
            chunks,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=self._decode,
            num_workers=thread_count() if forks else 0,
            multiprocessing_context="fork" if forks else None,
            generator=torch.Generator(),  # Leaves the run's own random numbers alone.
        )
        bar = tqdm(decoded, "decoding", leave=False, delay=2, disable=True if ranks.rank() else None)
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


def _fill(
    cache: PixelCache, transform: ImageTransform, rows: np.ndarray, seeds: np.ndarray, images: np.ndarray
) -> None:
    transform(cache[rows], seeds, images)


def _fill_finished(
    cache: PixelCache,
    transform: ImageTransform,
    preprocess: PixelsToImages,
    rows: np.ndarray,
    seeds: np.ndarray,
    images: np.ndarray,
) -> None:
    transform(cache[rows], seeds, pixels := np.empty((len(rows), *transform.shape), transform.dtype))
    preprocess(torch.from_numpy(pixels), into=torch.from_numpy(images))


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy without waiting for the work queued on a GPU, so that the next batch is prepared meanwhile."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def has_room_for(size: int, device: torch.device) -> bool:
    return size < (0.4 * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 1 << 30)


def _can_decode_in_workers() -> bool:
    """Beyond a few threads, the Python code is the bottleneck. Spawned workers start too slowly."""
    if sys.platform != "linux" or torch.get_num_threads() <= 4:
        return False
    try:  # They hand their chunks over in shared memory, of which a container may have little.
        return shutil.disk_usage("/dev/shm").free > 1 << 30
    except OSError:
        return False
