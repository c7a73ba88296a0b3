"""All that is known of each item of a split, and a summary by cell."""

import os
from pathlib import Path

import pandas as pd

from multiceleba._util.errors import counted
from multiceleba._util.text import Table
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.record import KEPT_PREFIX
from multiceleba.sources.images import file_names

_MOST_CELLS = 32


def all_metadata(split: Split) -> pd.DataFrame:
    """The labels in use come first. The exports have only those, since the rest may be private."""
    rows, record, labels = split.rows, split.benchmark.record, split.metadata()
    more: dict[str, object] = {"person": rows["person"]} if "person" in rows else {}
    if record.images:
        path = record.images.path
        more["file"] = f"{path}{os.sep}" + file_names(rows) if Path(path).is_dir() else path
    more |= {a.name: rows[a.column] for a in record.attributes}
    more |= {
        name.removeprefix(KEPT_PREFIX): rows[name] for name in rows.columns if name.startswith(KEPT_PREFIX)
    }
    others = pd.DataFrame({name: own for name, own in more.items() if name not in labels}, rows.index)
    return pd.concat([labels, others], axis="columns")


def describe_split(split: Split) -> list[str | Table]:
    grouping, sizes = split.grouping, split.cell_sizes.tolist()
    rows = [[grouping.group_of(c), grouping.meaning(c), size] for c, size in enumerate(sizes[:_MOST_CELLS])]
    if rest := sizes[_MOST_CELLS:]:
        rows.append(["", counted(len(rest), "more cell"), sum(rest)])
    if unlabelled := len(split) - sum(sizes):
        rows.append(["none", "a bias label is unknown", unlabelled])
    return [
        f"{split.benchmark.record.title}, {split.name} split: {counted(len(split), 'image')}",
        Table(["group", "cell (G: guiding, C: conflicting)", "images"], rows, numbers=[2]),
    ]
