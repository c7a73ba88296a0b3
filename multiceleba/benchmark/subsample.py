"""Seeded draws from a training set: to make it biased, or to hold out a validation split."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba.benchmark.groups import UNKNOWN, Grouping
from multiceleba.benchmark.splits import TRAIN

log = logging.getLogger(__name__)


def quotas_for_shares(grouping: Grouping, supply: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The largest cell sizes within `supply` that give each bias its guiding share.

    With r = (1 - share) / share, a cell holds n times the product of r over the biases it conflicts
    with, rounded. Each class takes the largest n for which every cell has enough images.
    """
    if len(shares) not in (1, len(grouping.biases)):
        raise UserError(f"Give one guiding share, or one for each of the {len(grouping.biases)} biases.")
    if not all(0.5 <= share <= 1 for share in shares):
        raise UserError("A guiding share is a fraction from 0.5 (no bias) to 1 (no conflicting images).")
    odds = (1 - np.array(shares)) / np.array(shares)
    ratios = np.where(grouping.conflicts, odds, 1).prod(axis=1, keepdims=True)
    by_class = supply.reshape(-1, grouping.num_classes)
    # A size rounds to more than the supply from half an image above it.
    limits = np.divide(by_class + 0.5, ratios, out=np.full(by_class.shape, np.inf), where=ratios > 0)
    starved = np.flatnonzero((by_class == 0) & (limits == limits.min(axis=0)))
    if len(starved):
        raise UserError(
            f"No training image is in {grouping.describe(starved.item(0))}, so these guiding shares "
            "cannot be met. Drop one of the biases, or give it the share 1."
        )
    largest = np.ceil(limits.min(axis=0)) - 1
    return np.minimum(np.rint(ratios * largest), by_class).astype(np.int64).ravel()


def subsample(table: pd.DataFrame, grouping: Grouping, quotas: np.ndarray, seed: int | None) -> pd.DataFrame:
    """Keep the first `quotas[cell]` training rows of each cell, or with a seed a random draw.

    The conflicting values that a cell pools take turns, so that none crowds out the others. Rows without
    a cell are left out, since they would make the shares unknown.
    """
    keep = (table["split"] != TRAIN).to_numpy(copy=True)
    is_labelled = grouping.cells_of(table) != UNKNOWN
    train = np.flatnonzero(~keep & is_labelled)
    if dropped := int(np.sum(~keep & ~is_labelled)):
        log.warning(
            "To meet the guiding shares, %s with unknown bias labels.",
            f"training loses {counted(dropped, 'image')}",
        )
    if seed is not None:
        # RandomState's stream is frozen, so a seed gives the same split under every NumPy.
        train = np.random.RandomState(seed).permutation(train)
    turns = _ranks_within(grouping.by_value(table).cells_of(table)[train])
    train = train[np.argsort(turns, kind="stable")]
    cells = grouping.cells_of(table)[train]
    keep[train[_ranks_within(cells) < quotas[cells]]] = True
    return table[keep]


def _ranks_within(keys: np.ndarray) -> np.ndarray:
    return pd.Series(keys).groupby(keys).cumcount().to_numpy()


def hold_out(strata: np.ndarray, units: np.ndarray, share: float = 0.1, seed: int = 0) -> np.ndarray:
    """Whether each row is in a share of its stratum. A unit's rows stay together, in its rarest stratum."""
    by_rarity = np.argsort(np.bincount(strata)[strata], kind="stable")
    distinct, first = np.unique(units[by_rarity], return_index=True)
    drawn = draw_from_each(strata[by_rarity[first]], lambda n: min(n - 1, max(1, round(share * n))), seed)
    return np.isin(units, distinct[drawn])


def draw_from_each(keys: np.ndarray, count: Callable[[int], int], seed: int = 0) -> np.ndarray:
    """Positions of a fixed random draw, of `count(size)` from those that share a key."""
    order = np.random.RandomState(seed).permutation(len(keys))  # Its stream is the same under every NumPy.
    members = pd.Series(order).groupby(keys[order]).indices.values()
    return np.sort(np.concatenate([order[rows[: count(len(rows))]] for rows in members]))
