"""The fast loader behind `MultiCelebA.loader`."""

import time
from collections.abc import Iterable, Iterator, Sized
from itertools import chain, islice, pairwise
from typing import cast

import numpy as np
import torch

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.meta import Meta
from multiceleba.loading.pipelines import Transform
from multiceleba.loading.read_order import ReadOrder
from multiceleba.loading.sampling import EpochSampler
from multiceleba.loading.source import BatchSource, to_device
from multiceleba.loading.threads import thread_count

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
        augment: str | Transform | None,
        seed: int,
    ) -> None:
        if batch_size < 1 or (size is not None and size < 1):
            raise UserError("The batch size and the image size must be at least 1.")
        self.sampler = sampler
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._split = split
        self._read_order = read_order
        self._has_started = False
        self._seed, self._epoch = seed, 0
        self._source = BatchSource(split, size, torch.device(device), transform=augment)

    def __len__(self) -> int:
        whole, rest = divmod(len(cast(Sized, self.sampler)), self.batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that one, in its order and its augmentation."""
        self._epoch = epoch
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor, Meta]]:
        # Other samplers need not count their passes.
        epoch = self.sampler.epoch if isinstance(self.sampler, EpochSampler) else self._epoch
        self._epoch, this_pass, size = epoch + 1, time.perf_counter_ns(), self.batch_size
        seed = np.random.SeedSequence(self._seed, spawn_key=[epoch]).generate_state(1)
        generator = torch.Generator().manual_seed(int(seed[0]))
        rounds = ((rows, self._source.start(rows, generator)) for rows in self._rounds())
        if self._source.has_transform:  # The workers are on the next round while this one is used.
            rounds = (this for this, _ in pairwise(chain(rounds, [None])) if this)
        for rows, result in rounds:
            pixels = result()
            for start in range(0, len(rows) - (size - 1) * self._drop_last, size):
                self._read_order.note_batch(rows[start : start + size], this_pass)
                yield self._batch(rows[start : start + size], pixels[start : start + size])

    def _rounds(self) -> Iterator[np.ndarray]:
        """Small batches are fetched several at a time, so that the decoding threads have enough to do."""
        order, size = iter(self.sampler), self.batch_size
        if order is self.sampler and self._has_started:
            raise UserError(
                "The sampler is a generator, which lasts one pass. Pass a list or a torch sampler."
            )
        self._has_started = True
        # The number grows from one, so that the first batch waits for no other.
        batches, most = 1, max(1, _FETCHED_PER_THREAD * thread_count() // size)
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
            yield rows.astype(np.int64)
            batches = min(2 * batches, most)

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
