"""Each cell's most confident mistakes, with their pictures."""

import base64
import io
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.thumbnails import thumbnail
from multiceleba.scoring.probabilities import Predictions

Saliency = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From rows and their wrongly predicted classes, a square map for each: what speaks for that class."""

_MOST_MISTAKES = 96
_MOST_PER_CELL = 6
_SIDE = 160
_HEAT = (255, 60, 0)


@dataclass(frozen=True)
class Mistake:
    row: int
    predicted: int
    probability: float | None


@dataclass(frozen=True)
class Gallery:
    mistakes: dict[int, list[Mistake]]
    """By cell."""
    is_ranked: bool
    """Without probabilities they are a random sample."""
    pictures: dict[int, str] = field(default_factory=dict)
    maps: dict[int, str] = field(default_factory=dict)
    """Both by row, as data URLs."""
    lacks: str = ""
    """What is missing, and why."""


def make_gallery(
    split: Split, predictions: Predictions, cells: Collection[int], saliency: Saliency | str
) -> Gallery:
    """In place of `saliency`, a text says why there is none."""
    mistakes, is_ranked = _surest_mistakes(split, predictions, cells), predictions.scores is not None
    rows = np.array([mistake.row for own in mistakes.values() for mistake in own], dtype=np.int64)
    try:
        images = {row: thumbnail(split, row, _SIDE) for row in rows.tolist()}
    except UserError as error:
        return Gallery(mistakes, is_ranked, lacks=f"No images are shown. {error}")
    pictures = {row: _data_url(image) for row, image in images.items()}
    if isinstance(saliency, str):
        return Gallery(mistakes, is_ranked, pictures, lacks=saliency)
    heats = list(saliency(rows, predictions.classes[rows])) if len(rows) else []
    maps = {row: _data_url(_overlaid(images[row], heat)) for row, heat in zip(images, heats, strict=True)}
    return Gallery(mistakes, is_ranked, pictures, maps)


def _surest_mistakes(
    split: Split, predictions: Predictions, cells: Collection[int]
) -> dict[int, list[Mistake]]:
    classes, scored = predictions.classes, predictions.scores is not None
    wrong = np.random.default_rng(0).permutation(np.flatnonzero(classes != split.targets))
    if scored:
        confidence = predictions.log_probabilities()[np.arange(len(split)), classes]
        wrong = wrong[np.argsort(-confidence[wrong], kind="stable")]
    per_cell = min(_MOST_PER_CELL, _MOST_MISTAKES // len(cells))
    return {
        cell: [
            Mistake(row, int(classes[row]), float(np.exp(confidence[row])) if scored else None)
            for row in wrong[split.cells[wrong] == cell][:per_cell].tolist()
        ]
        for cell in cells
    }


def _overlaid(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """Colour on a grey copy, so that the image's own colours are not taken for heat."""
    heat = np.nan_to_num(heat).clip(min=0)
    opacity = Image.fromarray((200 * (heat / (heat.max() or 1)) ** 1.5).astype(np.uint8))
    mask = opacity.resize(image.size, Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", image.size, _HEAT), image.convert("L").convert("RGB"), mask)


def _data_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
