"""The bootstrap. Errors on one person's photos go together, so it resamples people."""

import math
from collections.abc import Callable, Sequence

import numpy as np

_WEIGHTS_PER_CHUNK = 1 << 18  # Small enough for the processor's cache.
_RESAMPLES_PER_PASS = 64


def resample_accuracy(
    hits: np.ndarray, cellings: Sequence[np.ndarray], people: np.ndarray | None, resamples: int
) -> list[np.ndarray]:
    """Cell accuracies in percent, shaped (1 + resamples, runs, cells), for each way of forming cells.

    `hits` is (runs, items). A cell without items is NaN. The first entry is the split as it is. All
    runs and cellings share their resamples, which pairs any difference between them. Without
    `people`, images are resampled within each cell of the first celling. A resample that misses a
    cell gives it its observed accuracy. The seed is fixed, so equal input gives equal intervals.
    """
    rng = np.random.default_rng(0)
    units, draw = _by_image(hits, cellings, rng) if people is None else _by_person(people, rng)
    # Per unit and cell: the number of images, then each run's hits. A resample is a weighted sum of rows.
    rows = np.vstack([np.ones(hits.shape[1]), hits])
    tallies = [_tally(units, cells, rows) for cells in cellings]
    table = np.hstack([tally.reshape(len(tally), -1) for tally in tallies]).astype(np.float32)
    chunk = max(1, _WEIGHTS_PER_CHUNK // len(table))
    counts = np.diff([*range(0, resamples, chunk), resamples])
    # A large table does not fit the cache, so each pass over it must serve many resamples.
    passes = np.array_split(counts, min(len(counts), math.ceil(resamples / _RESAMPLES_PER_PASS)))
    sums = [np.concatenate([draw(count).astype(np.float32) for count in own]) @ table for own in passes]
    totals = np.vstack([table.sum(axis=0, dtype=np.float64), *sums])

    accuracies = []
    edges = np.cumsum([tally[0].size for tally in tallies])[:-1]
    for block in np.split(totals, edges, axis=1):
        block = block.reshape(len(block), len(rows), -1)
        sizes, correct = block[:, :1], block[:, 1:]
        observed = correct[0] / np.where(sizes[0], sizes[0], np.nan)
        accuracies.append(100 * np.where(sizes > 0, correct / np.maximum(sizes, 1), observed))
    return accuracies


_Draw = Callable[[int], np.ndarray]
"""How often each unit (columns) occurs in each of so many resamples (rows)."""


def _by_person(people: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, _Draw]:
    units = np.unique(people, return_inverse=True)[1]
    count = int(units.max()) + 1

    def draw(resamples: int) -> np.ndarray:
        picks = rng.integers(count, size=(resamples, count))
        picks += np.arange(resamples)[:, None] * count
        return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)

    return units, draw


def _by_image(
    hits: np.ndarray, cellings: Sequence[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, _Draw]:
    """Images alike in cells and hits are one unit, drawn by a multinomial within their cell."""
    kinds, units, sizes = np.unique(
        np.vstack([*cellings, hits]).T, axis=0, return_inverse=True, return_counts=True
    )
    strata = [sizes[kinds[:, 0] == cell] for cell in np.unique(kinds[:, 0])]  # `kinds` is sorted by cell.

    def draw(resamples: int) -> np.ndarray:
        return np.hstack([rng.multinomial(s.sum(), s / s.sum(), size=resamples) / s for s in strata])

    return units.ravel(), draw


def _tally(units: np.ndarray, cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    shape = (units.max() + 1, cells.max() + 1)
    keys = np.ravel_multi_index((units, cells), shape)
    return np.stack([np.bincount(keys, row, shape[0] * shape[1]).reshape(shape) for row in rows], axis=1)
