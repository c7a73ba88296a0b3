"""Curves over training steps. Pillow draws them: with matplotlib they would outlast a short run."""

import io
import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22")
_MARKER_SIDES = (16, 4, 3)
_ENLARGED = 2
"""Pillow's lines have hard edges, so they are drawn larger and reduced. The sizes below are before that."""
_LEFT, _TOP, _WIDTH, _HEIGHT, _BELOW, _LINE = 170, 90, 1300, 780, 120, 42
_LEGEND_ROWS = _HEIGHT // _LINE

Point = tuple[float, float]


def curves_png(
    steps: Sequence[float], curves: Mapping[str, Sequence[float]], title: str, quantity: str, bold: str = ""
) -> bytes:
    """One line for each curve. The one named `bold` is black."""
    font, right = _font(), _LEFT + _WIDTH
    column = 110 + int(max(map(font.getlength, curves), default=0))
    width = max(right + 20 + column * math.ceil(len(curves) / _LEGEND_ROWS), font.getlength(title) + _LEFT)
    image = Image.new("RGB", (int(width), _TOP + _HEIGHT + _BELOW), "white")
    draw = ImageDraw.Draw(image)
    draw.font = font
    x, y = _Axis(steps, _LEFT, right), _Axis(np.ravel(list(curves.values())), _TOP + _HEIGHT, _TOP)
    _draw_frame(draw, x, y, title)
    label = Image.new("RGB", (_HEIGHT, _LINE), "white")
    ImageDraw.Draw(label).text((_HEIGHT / 2, _LINE / 2), quantity, "black", font, anchor="mm")
    image.paste(label.rotate(90, expand=True), (16, _TOP))
    styles = cycle((colour, sides) for sides in _MARKER_SIDES for colour in _COLOURS)
    for number, (name, values) in enumerate(curves.items()):
        style = ("black", _MARKER_SIDES[0], 7) if name == bold else (*next(styles), 4)
        points = [(x.place(s), y.place(v)) for s, v in zip(steps, values, strict=True) if math.isfinite(v)]
        _draw_curve(draw, points, points, *style)
        left, top = right + 30 + number // _LEGEND_ROWS * column, _TOP + (number % _LEGEND_ROWS + 0.5) * _LINE
        _draw_curve(draw, [(left, top), (left + 60, top)], [(left + 30, top)], *style)
        draw.text((left + 76, top), name, "black", anchor="lm")
    image.reduce(_ENLARGED).save(buffer := io.BytesIO(), "png", compress_level=3)
    return buffer.getvalue()


class _Axis:
    """From values to pixels, with ticks at round numbers."""

    def __init__(self, values: Sequence[float] | np.ndarray, start: int, end: int) -> None:
        finite = [value for value in values if math.isfinite(value)] or [0]
        low, high = min(finite), max(finite)
        margin = (high - low) / 20 if not math.isclose(low, high, rel_tol=1e-4) else abs(low) / 10 or 1
        self._values, self._pixels = (low - margin, high + margin), (start, end)
        least = (high - low + 2 * margin) / 8
        power = 10 ** math.floor(math.log10(least))
        gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
        numbers = range(math.ceil((low - margin) / gap), math.floor((high + margin) / gap) + 1)
        self.ticks = {f"{number * gap:,g}": self.place(number * gap) for number in numbers}

    def place(self, value: float) -> float:
        (low, high), (start, end) = self._values, self._pixels
        return start + (end - start) * (value - low) / (high - low)


def _draw_frame(draw: ImageDraw.ImageDraw, x: _Axis, y: _Axis, title: str) -> None:
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    for text, place in x.ticks.items():
        draw.line([(place, _TOP), (place, bottom)], "#e6e6e6", 2)
        draw.text((place, bottom + 16), text, "black", anchor="mt")
    for text, place in y.ticks.items():
        draw.line([(_LEFT, place), (right, place)], "#e6e6e6", 2)
        draw.text((_LEFT - 14, place), text, "black", anchor="rm")
    draw.line([(_LEFT, _TOP), (_LEFT, bottom), (right, bottom)], "black", 2)
    draw.text((_LEFT, _TOP / 2), title, "black", anchor="lm")
    draw.text((_LEFT + _WIDTH / 2, bottom + 84), "training step", "black", anchor="mm")


def _draw_curve(
    draw: ImageDraw.ImageDraw, line: list[Point], markers: list[Point], colour: str, sides: int, width: int
) -> None:
    draw.line(line, colour, width)
    for point in markers:
        draw.regular_polygon((point, 6 + 16 / sides), sides, fill=colour)


def _font() -> ImageFont.FreeTypeFont:
    """matplotlib's, which has the letters of many languages. Finding it imports nothing."""
    spec = find_spec("matplotlib")
    assert spec is not None
    return ImageFont.truetype(Path(str(spec.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 30)
