"""A stage's batches of rows, and how a resumed run finds its place among them."""

import inspect
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from multiceleba._util.errors import UserError
from reference_training.data.split import Sampler
from reference_training.engine.checkpoint import Progress
from reference_training.engine.state.hidden import is_users_module


class Draws:
    """An iterator of the user's own class is state like any other. A generator can only be run again."""

    def __init__(self, sampler: Sampler, rng: np.random.Generator) -> None:
        self._rng, self._batches = rng, iter(sampler(rng))
        self._is_saved = is_users_module(type(self._batches).__module__)
        self.state = [rng, self._batches] if self._is_saved else [rng]
        self.checksum = 0
        """Of all rows so far."""

    def next(self) -> np.ndarray:
        if (rows := next(self._batches, None)) is None:
            raise UserError("The method's sampler ran out. It must yield batches without end.")
        self.checksum = zlib.crc32(np.asarray(rows, np.int64).tobytes(), self.checksum)
        return rows

    def catch_up(self, saved: Progress, method: Any, path: Path | None) -> None:
        for _ in range(0 if self._is_saved else saved.step):
            self.next()
        if saved.rows_checksum in (None, self.checksum):
            return
        if not (self._is_saved or self._holds_only(self._rng, method)):
            raise UserError(
                "The method's sampler draws other rows than before, so this stage cannot resume. Delete "
                f"{path}, and the run repeats it. To be resumable, a sampler must take random numbers from "
                "the generator that it is given and, if it follows the method's state, return an object with "
                "`__iter__` and `__next__` in place of a generator."
            )
        self.checksum = saved.rows_checksum or 0

    def _holds_only(self, *restored: Any) -> bool:
        """Then its past leaves no trace, as when it draws each batch anew from the method's weights."""
        batches = self._batches
        if not inspect.isgenerator(batches) or batches.gi_yieldfrom is not None:
            return False
        return {*map(id, inspect.getgeneratorlocals(batches).values())} <= {*map(id, restored)}
