"""Measuring the range of values that a benchmark's deep grey training images share."""

import logging
from functools import partial

import numpy as np
from tqdm.contrib.concurrent import thread_map

from multiceleba._util.errors import UserError, counted
from multiceleba.sources.decoding import deep_values
from multiceleba.sources.deep_grey import GreyRange, own_range
from multiceleba.sources.images import ImageFiles

log = logging.getLogger(__name__)
_SAMPLE = 256
_PER_TASK = 16
_NEARLY_BLACK = 17 / 255  # Twelve bits beside sixteen reach level 16.
_MOST_NEARLY_BLACK = 0.1


def shared_grey_range(images: ImageFiles) -> GreyRange | None:
    """None if a sample has no deep image, or if they differ so much that each needs its own range."""
    sample = np.random.default_rng(0).permutation(len(images))[:_SAMPLE]
    if not any(_ranges(images, [row]) for row in sample.tolist()):
        return None
    tasks = [range(start, min(start + _PER_TASK, len(images))) for start in range(0, len(images), _PER_TASK)]
    measure, name = partial(_ranges, images), "measuring grey values"
    parts = thread_map(measure, tasks, max_workers=4, desc=name, unit_scale=_PER_TASK, delay=2, disable=None)
    lows, highs = np.array([one for part in parts for one in part]).T
    low, high = float(lows.min()), float(highs.max())
    found = (
        f"Grey of more than 8 bits, in {counted(len(lows), 'training image')}, runs from {low:g} to {high:g}."
    )
    if (dark := np.mean(highs - low < _NEARLY_BLACK * (high - low))) > _MOST_NEARLY_BLACK:
        log.warning(
            "%s On that scale %.0f%% of them would be nearly black, so each is scaled from its own lowest "
            "value to its own highest. To keep their brightness comparable, save them on one scale.",
            found, 100 * dark,
        )  # fmt: skip
        return None
    log.info("%s Those become black and white in every split.", found)
    return low, high


def _ranges(images: ImageFiles, rows: list[int] | range) -> list[GreyRange]:
    found = []
    for row in rows:
        try:
            values = deep_values(images.encoded(row))
        except UserError:  # Such a file is named when it is loaded.
            continue
        if values is not None:
            found.append(own_range(values, images.origin(row)))
    return found
