"""Whether a split's items were last read out of order, so that predictions without ids would be too."""

import sys
import threading
import time
from collections.abc import Hashable
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any
from weakref import WeakSet

import numpy as np
import pandas as pd

lazy from multiceleba.loading import ranks as processes

_READ = np.dtype([("time", np.int64), ("pass", np.int32), ("thread", np.int32), ("count", np.int32)])
_PEEKED_SHARE = 0.25  # Looking at a few items is no shuffled pass.
_IN_USE: WeakSet[ReadOrder] = WeakSet()


class ReadOrder:
    """Each item's latest read, in memory that a DataLoader's workers share."""

    def __init__(self, length: int, split: Hashable) -> None:
        self._memory = RawArray("b", length * _READ.itemsize)
        self._ranks = RawArray("i", [1])
        self._split = split
        _IN_USE.add(self)

    def note(self, row: int) -> None:
        """The threads and workers of one pass may overtake each other. Passes may not."""
        reads = self._reads
        count = reads.item(row)[-1] + 1
        reads[row] = (
            time.perf_counter_ns(),
            _pass_of_worker() % 2**31,
            threading.get_native_id() % 2**31,
            count,
        )
        self._count_ranks()

    def note_batch(self, rows: np.ndarray, this_pass: int) -> None:
        reads = self._reads
        reads["time"][rows] = time.perf_counter_ns() + np.arange(len(rows))
        reads["pass"][rows], reads["thread"][rows] = this_pass % 2**31, 0
        np.add.at(reads["count"], rows, 1)
        self._count_ranks()

    @property
    def is_shuffled(self) -> bool:
        """A Dataset that was never read is asked to score what another of its split has given out."""
        if self._reads["count"].any():
            return self._was_out_of_order()
        same_split = (other for other in _IN_USE if other._split == self._split)
        return max(same_split, key=lambda other: other._reads["time"].max())._was_out_of_order()

    def _was_out_of_order(self) -> bool:
        """Also after one rank's share of a pass: the ranks' predictions, joined, are out of order."""
        reads, ranks = self._reads, self._count_ranks()
        counts, share = reads["count"], max(1, len(reads) // ranks)
        if counts.sum() < share:
            return False
        if ranks > 1 and np.ptp(np.argsort(reads["time"])[-share:] % ranks) == 0:
            return True
        if counts.min() and (counts - counts.min()).sum() < share:  # Whole passes, and a look at some items.
            return self._late_share(np.flatnonzero(counts == counts.min())) > 0
        return self._late_share(np.flatnonzero(counts)) > _PEEKED_SHARE

    def _late_share(self, rows: np.ndarray) -> float:
        """Of these items, those read after a later one, by their own thread or by an earlier pass."""
        reads = pd.DataFrame(self._reads[rows]).assign(row=rows).sort_values("time")
        in_thread = reads.groupby(["pass", "thread"])["row"].cummax()
        in_earlier_passes = reads.groupby("pass", sort=False)["row"].max().cummax().shift()
        return float((reads["row"] < np.fmax(in_thread, reads["pass"].map(in_earlier_passes))).mean())

    def _count_ranks(self) -> int:
        """Remembered, because the process group may end before scoring. Without torch there is none."""
        if "torch" in sys.modules:
            self._ranks[0] = max(self._ranks[0], processes.world_size())
        return int(self._ranks[0])

    @property
    def _reads(self) -> np.ndarray:
        return np.frombuffer(memoryview(self._memory), _READ)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only a worker that is being started can share the memory. Any other copy begins anew."""
        self._count_ranks()  # A spawned worker is in no process group.
        if get_spawning_popen():
            return ReadOrder, (0, self._split), vars(self)
        return ReadOrder, (len(self._reads), self._split)


def _pass_of_worker() -> int:
    """A DataLoader seeds the workers of a pass with consecutive numbers."""
    worker = sys.modules["torch"].utils.data.get_worker_info() if "torch" in sys.modules else None
    return int(worker.seed - worker.id) if worker else 0
