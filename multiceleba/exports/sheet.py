"""A contact sheet: a row of example images for each cell."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from multiceleba.benchmark.table import Split
from multiceleba.reports.plots import image_rows_png

_PER_CELL = 8
_SIDE = 96


def write(splits: list[Split], folder: Path) -> None:
    """One picture for each split."""
    for split in splits:
        rng, grouping = np.random.default_rng(0), split.grouping
        rows = {}
        for cell, size in enumerate(split.cell_sizes):
            strip = Image.new("RGB", (_PER_CELL * _SIDE, _SIDE), "white")
            for place, row in enumerate(rng.permutation(np.flatnonzero(split.cells == cell))[:_PER_CELL]):
                strip.paste(ImageOps.fit(split.images[row], (_SIDE, _SIDE)), (place * _SIDE, 0))
            rows[f"{grouping.group_of(cell)}: {size:,}\n{grouping.meaning(cell)}"] = np.asarray(strip)
        title = f"{split.benchmark.record.title}, {split.name} split"
        (folder / f"{split.name}.png").write_bytes(image_rows_png(rows, title))
