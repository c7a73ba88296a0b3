"""The fast loader behind `MultiCelebA.loader`."""

import time
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import cast

import numpy as np
import torch

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.meta import Meta
from multiceleba.loading.pixels import decoding_threads
from multiceleba.loading.read_order import ReadOrder
from multiceleba.loading.source import BatchSource, to_device

_FETCHED_PER_THREAD = 64


class Loader:
    """Yields `(images, targets, meta)`. Keep one for all epochs: it decodes each image only once."""

    def __init__(
        self,
        split: Split,
        sampler: Iterable[int],
        batch_size: int,
        size: int | None,
        device: str | torch.device,
        drop_last: bool,
        read_order: ReadOrder,
    ) -> None:
        if batch_size < 1 or (size is not None and size < 1):
            raise UserError("The batch size and the image size must be at least 1.")
        self.sampler = sampler
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._split = split
        self._read_order = read_order
        self._has_started = False
        self._source = BatchSource(split, size, torch.device(device))

    def __len__(self) -> int:
        whole, rest = divmod(len(cast(Sized, self.sampler)), self.batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor, Meta]]:
        order, size = iter(self.sampler), self.batch_size
        if order is self.sampler and self._has_started:
            raise UserError(
                "The sampler is a generator, which lasts one pass. Pass a list or a torch sampler."
            )
        self._has_started, this_pass = True, time.perf_counter_ns()
        # Small batches are fetched several at a time, so that the decoding threads have enough to do.
        # The number grows from one, so that the first batch waits for no other.
        batches, most = 1, max(1, _FETCHED_PER_THREAD * decoding_threads() // size)
        while len(rows := np.array(list(islice(order, size * batches)))):
            if (
                rows.dtype.kind not in "iu"
                or rows.ndim != 1
                or rows.min() < 0
                or rows.max() >= len(self._split)
            ):
                raise UserError(
                    f"A sampler must give positions from 0 to {len(self._split) - 1}, not weights or masks."
                )
            rows = rows.astype(np.int64)
            pixels, batches = self._source.pixels(rows), min(2 * batches, most)
            for start in range(0, len(rows) - (size - 1) * self._drop_last, size):
                self._read_order.note(rows[start : start + size], reader=this_pass)
                yield self._batch(rows[start : start + size], pixels[start : start + size])

    def _batch(self, rows: np.ndarray, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, Meta]:
        split = self._split
        labels = (
            split.targets[rows],
            rows,
            split.group_ids[rows],
            split.cells[rows],
            split.bias_values[rows],
        )
        targets, *meta = (to_device(array, self._source.device) for array in labels)
        return self._source.finish(pixels, train=True), targets, Meta(*meta)
