"""Making an image square by a benchmark's rule. Loaders and contact sheets share it, so it needs no torch."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from PIL import Image

from multiceleba.benchmark.record import Preprocessing

if TYPE_CHECKING:
    import torch

Squares = TypeVar("Squares", np.ndarray, "torch.Tensor")
_SPARE_DETAIL = 3  # A JPEG that is decoded at reduced size keeps this many pixels across each final one.


class Squarer:
    """Makes squares no larger than `size` needs. Enlarging and zooming are left to batches."""

    def __init__(self, rule: Preprocessing, size: int) -> None:
        self._rule = rule
        self._size = size
        # The margin that zooming leaves is the same on both sides.
        zoomed = size + 2 * round(size * (rule.zoom - 1) / 2)
        self.side = min(zoomed, rule.crop or zoomed)
        self.least_side = None if rule.crop else _SPARE_DETAIL * self.side
        """How far an image may be reduced beforehand. Not at all, if the crop counts its own pixels."""

    def __call__(self, image: Image.Image) -> np.ndarray:
        if self._rule.fit == "pad":
            return np.asarray(self._padded(image))
        if self._rule.fit == "crop":
            side = self._rule.crop or min(image.size)
            left, top = (round((length - side) / 2) for length in image.size)
            image = image.crop((left, top, left + side, top + side))
        if image.size != (self.side, self.side):
            image = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        return np.asarray(image)

    def _padded(self, image: Image.Image) -> Image.Image:
        """Centred on black, and clear of the margin that zooming removes."""
        scale = min(self.side, self._size) / max(image.size)
        width, height = (max(1, round(length * scale)) for length in image.size)
        square = Image.new("RGB", (self.side, self.side))
        corner = (self.side - width) // 2, (self.side - height) // 2
        square.paste(image.resize((width, height), Image.Resampling.BILINEAR), corner)
        return square


def zoomed_in(squares: Squares, size: int) -> Squares:
    """A batch without the margin that a zooming benchmark's squares have."""
    margin = (squares.shape[1] - size) // 2
    return squares[:, margin:-margin, margin:-margin] if margin > 0 else squares
