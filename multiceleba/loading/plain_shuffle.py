"""Noticing a plain shuffle of a partial benchmark's training split, which poses another problem."""

import logging

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN

log = logging.getLogger(__name__)
_DECISIVE = 15  # A log likelihood ratio. The right draws ever reach it less than once in a million runs.


class PlainShuffleAlarm:
    """Warns once, within a few hundred reads, if the items come in random order and all equally often.

    A Dataset never sees its sampler, so this weighs the cells that are read: as the stored images have
    them, against ordinary and against balanced sampling.
    """

    def __init__(self, split: Split, cure: str) -> None:
        self._split, self._cure = split, cure
        self._is_watching = split.name == "train" and split.benchmark.record.partial
        self._evidence = np.zeros(2)
        self._previous = 0

    def note(self, row: int) -> None:
        is_out_of_order, self._previous = row < self._previous, row
        if not (self._is_watching and is_out_of_order) or self._split.cells[row] == UNKNOWN:
            return
        stored, cell = self._split.cell_sizes, self._split.cells[row]
        full = self._split.full_cell_sizes * (stored > 0)
        rightly = np.array([full[cell] / full.sum(), 1 / np.count_nonzero(stored)])
        self._evidence += np.log(stored[cell] / stored.sum() / rightly)
        if self._evidence.min() > _DECISIVE:
            self._is_watching = False
            guiding = self._split.grouping.cell_groups == 0
            log.warning(
                "This benchmark is partial, and a plain shuffle of it poses another problem: %.0f%% of the "
                "images drawn are all-guiding, not %.0f%%. Its scores compare with no others. %s",
                *(100 * sizes[guiding].sum() / sizes.sum() for sizes in (stored, full)),
                self._cure,
            )
