"""A contact sheet: a row of example images for each cell, as a network sees them."""

from pathlib import Path

import numpy as np
from PIL import Image

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.loading.thumbnails import thumbnail
from multiceleba.reports.plots import image_rows_png

_PER_CELL = 8
_SIDE = 96


def write(splits: list[Split], folder: Path) -> None:
    """One picture for each split."""
    for split in splits:
        rng, grouping = np.random.default_rng(0), split.grouping
        titles = {
            cell: f"{grouping.group_of(cell)}: {size:,}\n{grouping.meaning(cell)}"
            for cell, size in enumerate(split.cell_sizes)
            if split.cell_sizes.any()
        }
        if split.num_unlabelled:
            titles[UNKNOWN] = f"no cell: {split.num_unlabelled:,}\na bias label is unknown"
        rows = {label: rng.permutation(np.flatnonzero(split.cells == cell)) for cell, label in titles.items()}
        title = f"{split.benchmark.record.title}, {split.name} split"
        (folder / f"{split.name}.png").write_bytes(sheet_png(split, rows, title))


def sheet_png(split: Split, groups: dict[str, np.ndarray], title: str) -> bytes:
    """A strip for each label, with the first of its rows."""
    strips = {}
    for label, rows in groups.items():
        strip = Image.new("RGB", (_PER_CELL * _SIDE, _SIDE), "white")
        for place, row in enumerate(rows[:_PER_CELL]):
            strip.paste(thumbnail(split, row, _SIDE), (place * _SIDE, 0))
        strips[label] = np.asarray(strip)
    return image_rows_png(strips, title)
