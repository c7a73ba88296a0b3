"""An image as a network sees it, for people to look at. It needs no torch."""

from PIL import Image

from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.squares import Squarer, zoomed_in


def thumbnail(split: Split, row: int, side: int) -> Image.Image:
    square = Squarer(split.benchmark.record.preprocessing, side)
    pixels = square(split.images.decode(row, square.least_side))
    return Image.fromarray(zoomed_in(pixels[None], side)[0]).resize((side, side), Image.Resampling.BILINEAR)
