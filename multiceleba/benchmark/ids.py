"""Finding images by their ids, as people spell them."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multiceleba._util.delimited import decode_text, read_table
from multiceleba._util.errors import UserError, counted
from multiceleba._util.files import read_limited
from multiceleba._util.names import ID_COLUMNS, IMAGE_ENDING, fold
from multiceleba.sources.archives import MAX_LIST_BYTES

_PRINTED = re.compile(r"b?(['\"])(.*)\1|tensor\((.*)\)")
_NUMBER = re.compile(r"(\d+)(\.0*)?")
_SCIENTIFIC = re.compile(r"\d\.\d{9,}e\+\d\d")  # as NumPy's savetxt writes numbers
AMBIGUOUS = -2
_SAMPLE_NAMES = ("sample", "benchmarks/sample-ids.txt")
"""Unless there is such a file, they stand for the shipped list of MultiCelebA's sample."""


def read_listed(path: Path, ids: pd.Series) -> np.ndarray:
    """Whether each of `ids` is in a user's list, or in their table with a column of ids."""
    if path.as_posix() in _SAMPLE_NAMES and not path.is_file():
        path = Path(__file__).with_name("sample-ids.txt")
    codes, distinct = pd.factorize(ids)
    index, data = IdIndex(distinct.tolist()), read_limited(path, MAX_LIST_BYTES)
    given = pd.Series(list(filter(None, map(str.strip, decode_text(data, str(path)).splitlines()))))
    # Whole lines come first: read as a table, a name with a space would be two.
    if given.empty or index.find(given[:50]).min() < 0:
        table = read_table(data, str(path), ID_COLUMNS.__contains__)
        if 1 in table.columns and (len(table) == 1 or table[1].str.contains(IMAGE_ENDING).any()):
            raise UserError(f"{path} has several ids on a line. Put each on a line of its own.")
        by_folded = {fold(name): name for name in table.columns}
        given = table[next((by_folded[name] for name in ID_COLUMNS if name in by_folded), table.columns[0])]
    rows = index.find(given)
    if len(foreign := given[rows < 0]):
        count = counted(len(foreign), "id")
        raise UserError(f"{path} has {count} not in this benchmark, or ambiguous, such as {foreign.iloc[0]}.")
    return np.isin(codes, rows)


class IdIndex:
    """Finds items by id, spelt as a name, a longer or shorter path, or a number."""

    def __init__(self, ids: list[str], every_split: Iterable[str] = ()) -> None:
        self._ids, self._every_split = ids, every_split
        self._exact = {image_id: row for row, image_id in enumerate(ids)}
        self._loose: dict[tuple[str, ...], int] = {}

    def find(self, values: Iterable[Any]) -> np.ndarray:
        """Item numbers: -1 for an unknown id, -2 for an ambiguous one."""
        texts = map(str, values.tolist() if isinstance(values, pd.Series) else values)
        return np.array([self._exact[t] if t in self._exact else self._find_loosely(t) for t in texts], int)

    def _find_loosely(self, text: str) -> int:
        if not self._loose:
            self._index_endings()
        if text in self._others:  # `0.png` of another split is not this one's `0.jpg`.
            return -1
        parts = _path_parts(text)
        if parts in self._loose:
            return self._loose[parts]
        # A longer path must end in a whole id, or `other/1.jpg` would pass for `birds/1.jpg`.
        endings = (parts[start:] for start in range(1, len(parts)))
        return next((self._loose[ending] for ending in endings if ending in self._whole), -1)

    def _index_endings(self) -> None:
        self._others = set(self._every_split).difference(self._exact)
        paths = [_path_parts(image_id) for image_id in self._ids]
        endings = [(parts[start:], row) for row, parts in enumerate(paths) for start in range(len(parts))]
        uses = Counter(ending for ending, _ in endings)
        if len(endings) > len(paths):  # `0.png` could be `val/0.png` as well as `test/0.png`.
            others = map(_path_parts, self._others)
            uses.update(parts[start:] for parts in others for start in range(1, len(parts)))
        self._whole = set(paths)
        self._loose = {ending: row if uses[ending] == 1 else AMBIGUOUS for ending, row in endings}


def _path_parts(text: str) -> tuple[str, ...]:
    text = text.strip().casefold()
    if printed := _PRINTED.fullmatch(text):
        text = printed[2] or printed[3] or ""
    *folders, name = IMAGE_ENDING.sub("", text).replace("\\", "/").split("/")
    if _SCIENTIFIC.fullmatch(name):
        name = f"{float(name):f}"
    number = _NUMBER.fullmatch(name)
    return (*folders, (number[1].lstrip("0") or "0") if number else name)
