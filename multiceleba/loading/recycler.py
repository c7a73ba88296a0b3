"""Memory for batches. Fresh pages from the system would cost more than the arithmetic on them."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class Recycler:
    """Hands out arrays, and uses one's memory again once nothing refers to it. Forks get their own."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._spare: deque[np.ndarray] = deque(maxlen=2)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, (self._dtype,)

    def borrow(self, *shape: int) -> np.ndarray:
        length = math.prod(shape)
        try:  # Asking first would race with other threads.
            block = self._spare.pop()
        except IndexError:
            block = None
        if block is None or len(block) < length:
            block = np.empty(length, dtype=self._dtype)
        # Through a memoryview, so that NumPy's views of the loan refer to the loan and not to the block.
        loan = np.frombuffer(block.data, dtype=self._dtype, count=length)
        weakref.finalize(loan, self._spare.append, block)
        return loan.reshape(shape)
