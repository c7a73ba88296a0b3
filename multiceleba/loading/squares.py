"""Making an image square by a benchmark's rule. Loaders and contact sheets share it, so it needs no torch."""

from collections.abc import Callable

import numpy as np
from PIL import Image
lazy import torch

from multiceleba.benchmark.record import Preprocessing

_SPARE_DETAIL = 3  # A JPEG that is decoded at reduced size keeps this many pixels across each final one.


def _resized_by_pillow(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


class Squarer:
    """Makes squares no larger than `size` needs. Enlarging and zooming are left to batches."""

    def __init__(
        self,
        rule: Preprocessing,
        size: int,
        resized: Callable[[np.ndarray, int, int], np.ndarray] = _resized_by_pillow,
    ) -> None:
        self._rule, self._size, self._resized = rule, size, resized
        # The margin that zooming leaves is the same on both sides.
        zoomed = size + 2 * round(size * (rule.zoom - 1) / 2)
        self.side = min(zoomed, rule.crop or zoomed)
        self.least_side = None if rule.crop else _SPARE_DETAIL * self.side
        """How far an image may be reduced beforehand. Not at all, if the crop counts its own pixels."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """From (height, width, 3) to (side, side, 3)."""
        if self._rule.fit == "pad":
            return self._padded(pixels)
        if self._rule.fit == "crop":
            pixels = _centre(pixels, self._rule.crop or min(pixels.shape[:2]))
        is_ready = pixels.shape[:2] == (self.side, self.side)
        return pixels if is_ready else self._resized(pixels, self.side, self.side)

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        """Centred on black, and clear of the margin that zooming removes."""
        scale = min(self.side, self._size) / max(pixels.shape[:2])
        height, width = (max(1, round(length * scale)) for length in pixels.shape[:2])
        square = np.zeros((self.side, self.side, 3), np.uint8)
        top, left = (self.side - height) // 2, (self.side - width) // 2
        square[top : top + height, left : left + width] = self._resized(pixels, height, width)
        return square


def _centre(pixels: np.ndarray, side: int) -> np.ndarray:
    """Black where the image is smaller than that."""
    top, left = (round((length - side) / 2) for length in pixels.shape[:2])
    if min(pixels.shape[:2]) < side:
        return np.asarray(Image.fromarray(pixels).crop((left, top, left + side, top + side)))
    return pixels[top : top + side, left : left + side]


def zoomed_in[Squares: (np.ndarray, torch.Tensor)](squares: Squares, size: int) -> Squares:
    """A batch without the margin that a zooming benchmark's squares have."""
    margin = (squares.shape[1] - size) // 2
    return squares[:, margin:-margin, margin:-margin] if margin > 0 else squares
