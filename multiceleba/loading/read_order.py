"""Whether a split's items were last read out of order, so that predictions without ids would be too."""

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

    def note(self, rows: np.ndarray | int, reader: int | None = None) -> None:
        """Only the reads of one `reader`, by default this thread, are expected to ascend."""
        reads = self._reads
        reads["time"][rows] = time.perf_counter_ns() + (0 if isinstance(rows, int) else np.arange(len(rows)))
        reads["reader"][rows] = (threading.get_native_id() if reader is None else reader) % 2**31
        np.add.at(reads["count"], rows, 1)

    @property
    def is_shuffled(self) -> bool:
        reads = self._reads
        if reads["count"].sum() < len(reads):
            return False
        seen = np.flatnonzero(reads["count"])
        rows = seen[np.lexsort((reads["time"][seen], reads["reader"][seen]))]
        places = reads["reader"][rows].astype(np.int64) * len(reads) + rows
        return bool((places < np.maximum.accumulate(places)).mean() > _PEEKED_SHARE)

    @property
    def _reads(self) -> np.ndarray:
        return np.frombuffer(memoryview(self._memory), _READ)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only a worker that is being started can share the memory. Any other copy begins anew."""
        return (ReadOrder, (0,), vars(self)) if get_spawning_popen() else (ReadOrder, (len(self._reads),))
