"""Whether a split's items were last read out of order, so that predictions without ids would be too."""

import sys
import threading
import time
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np

_READ = np.dtype([("time", np.int64), ("reader", np.int32), ("count", np.int32)])
_PEEKED_SHARE = 0.25  # Looking at a few items is no shuffled pass.


class ReadOrder:
    """Each item's latest read, in memory that a DataLoader's workers share."""

    def __init__(self, length: int) -> None:
        self._memory = RawArray("b", length * _READ.itemsize)
        self._ranks = RawArray("i", [1])

    def note(self, rows: np.ndarray | int, reader: int | None = None) -> None:
        """Only the reads of one `reader`, by default this thread, are expected to ascend."""
        reads = self._reads
        reads["time"][rows] = time.perf_counter_ns() + (0 if isinstance(rows, int) else np.arange(len(rows)))
        reads["reader"][rows] = (threading.get_native_id() if reader is None else reader) % 2**31
        np.add.at(reads["count"], rows, 1)
        self._count_ranks()

    @property
    def is_shuffled(self) -> bool:
        """Also after one rank's share of a pass: the ranks' predictions, joined, are out of order."""
        reads, ranks = self._reads, self._count_ranks()
        share = max(1, len(reads) // ranks)
        if reads["count"].sum() < share:
            return False
        if ranks > 1 and np.ptp(np.argsort(reads["time"])[-share:] % ranks) == 0:
            return True
        seen = np.flatnonzero(reads["count"])
        rows = seen[np.lexsort((reads["time"][seen], reads["reader"][seen]))]
        places = reads["reader"][rows].astype(np.int64) * len(reads) + rows
        return bool((places < np.maximum.accumulate(places)).mean() > _PEEKED_SHARE)

    def _count_ranks(self) -> int:
        """Remembered, because the process group may end before scoring. Without torch there is none."""
        if "torch" in sys.modules:
            from multiceleba.loading.ranks import world_size

            self._ranks[0] = max(self._ranks[0], world_size())
        return int(self._ranks[0])

    @property
    def _reads(self) -> np.ndarray:
        return np.frombuffer(memoryview(self._memory), _READ)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only a worker that is being started can share the memory. Any other copy begins anew."""
        self._count_ranks()  # A spawned worker is in no process group.
        return (ReadOrder, (0,), vars(self)) if get_spawning_popen() else (ReadOrder, (len(self._reads),))
