"""Leaks in a user's data: one person, or one image under any name, in two splits."""

import logging
from typing import Literal

import numpy as np
import pandas as pd

from multiceleba.benchmark.splits import SPLITS, in_later_split
from multiceleba.errors import UserError, counted

log = logging.getLogger(__name__)

Overlap = Literal["drop", "keep"]
_EXAMPLES = 3
_PLURALS = {"person": "people", "image": "images"}


def settle(
    table: pd.DataFrame, identities: dict[str, pd.Series], choice: Overlap | None
) -> tuple[pd.DataFrame, bool]:
    """The rows to build from, and whether their splits overlap.

    `identities` says for each kind, such as "person", which rows show the same one.
    """
    is_leak = np.zeros(len(table), dtype=bool)
    findings = []
    for kind, identity in identities.items():
        is_earlier = in_later_split(table["split"], identity)
        is_leak |= is_earlier
        if is_earlier.any():
            findings.append(_finding(kind, table, identity, identity[is_earlier].unique()))
    if not findings:
        return table, False
    if choice is None:
        raise UserError(
            f"The splits overlap, which would raise the scores. {' '.join(findings)} Pass --overlap drop to "
            f"remove {counted(is_leak.sum(), 'row')} from the earlier splits, or --overlap keep to go on."
        )
    if choice == "keep":
        return table, True
    dropped = table["split"][is_leak].value_counts().sort_index()
    log.info(
        "%s Dropped %s.",
        " ".join(findings),
        " and ".join(
            counted(n, f"{SPLITS[code]} row") for code, n in zip(dropped.index, dropped, strict=True)
        ),
    )
    return table[~is_leak], False


def _finding(kind: str, table: pd.DataFrame, identity: pd.Series, shared: np.ndarray) -> str:
    examples = []
    for one in shared[:_EXAMPLES]:
        rows = table[identity == one].drop_duplicates("split").sort_values("split")
        places = " and ".join(
            f"{i} in {SPLITS[s]}" for i, s in zip(rows["image_id"], rows["split"], strict=True)
        )
        examples.append(f"{one!r} ({places})" if kind == "person" else places)
    subject = f"1 {kind} is" if len(shared) == 1 else f"{len(shared):,} {_PLURALS[kind]} are"
    return f"{subject} in several splits, such as {'; '.join(examples)}."
