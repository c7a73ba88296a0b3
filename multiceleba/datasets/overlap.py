"""Leaks in a user's data: one person, or one image under any name, in two splits."""

import logging

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba.benchmark.splits import SPLITS, TRAIN, in_later_split
from multiceleba.datasets.people import first_linked_rows
from multiceleba.datasets.request import Overlap
from multiceleba.sources.duplicates import content_keys
from multiceleba.sources.images import FoundImages

log = logging.getLogger(__name__)

CONTENT_COLUMN = "image"
_PLURALS = {"person": "people", CONTENT_COLUMN: "images"}
_EXAMPLES = 3


def settle(table: pd.DataFrame, found: FoundImages, choice: Overlap | None) -> tuple[pd.DataFrame, bool]:
    """The rows to build from, with their people and images numbered, and whether their splits overlap."""
    keys = content_keys(found).reindex(table["image_id"], fill_value=-1).to_numpy()
    by_name = -1 - pd.factorize(table["image_id"])[0]  # for a file that is not there
    table = table.assign(image=np.where(keys < 0, by_name, keys))
    is_leak, findings = np.zeros(len(table), dtype=bool), []
    listed = table["available"].to_numpy()  # A row that --ids leaves out leaks nothing.
    for kind in table.columns.intersection(list(_PLURALS)):
        numbers = pd.Series(pd.factorize(table[kind])[0], table.index)
        is_leak |= (is_earlier := listed & in_later_split(table["split"].where(listed, TRAIN), numbers))
        if is_earlier.any():
            findings.append(_finding(kind, table[listed], table[kind][is_earlier].unique()))
        table[kind] = numbers
    if not findings:
        return table, False
    leaks = counted(int(is_leak.sum()), "row")
    if choice is None:
        raise UserError(
            f"The splits overlap, which would raise the scores. {' '.join(findings)} Pass --overlap drop to "
            f"remove {leaks} from the earlier splits, or --overlap keep to go on."
        )
    if choice == "keep":
        return table, True
    log.info("%s Dropped %s from the earlier splits.", " ".join(findings), leaks)
    return table[~is_leak], False


def linked(table: pd.DataFrame) -> np.ndarray:
    """A number for each row, the same for rows that a person or an image joins, if only through others."""
    return first_linked_rows(table.filter(list(_PLURALS)))


def _finding(kind: str, table: pd.DataFrame, shared: np.ndarray) -> str:
    examples = []
    for one in shared[:_EXAMPLES]:
        rows = table[table[kind] == one].drop_duplicates("split").sort_values("split")
        places = " and ".join(f"{row.image_id} in {SPLITS[row.split]}" for row in rows.to_records())
        examples.append(f"{one!r} ({places})" if kind == "person" else places)
    subject = f"1 {kind} is" if len(shared) == 1 else f"{len(shared):,} {_PLURALS[kind]} are"
    return f"{subject} in several splits, such as {'; '.join(examples)}."
