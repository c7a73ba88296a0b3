"""All that is known of each item of a split."""

import os
from pathlib import Path

import pandas as pd

from multiceleba.benchmark.benchmark import Split


def all_metadata(split: Split) -> pd.DataFrame:
    """The labels in use come first. The exports have only those, since the rest may be private."""
    rows, record, labels = split.rows, split.benchmark.record, split.metadata()
    more: dict[str, object] = {"person": rows["person"]} if "person" in rows else {}
    if record.images:
        path = record.images.path
        more["file"] = f"{path}{os.sep}" + rows["image_id"] if Path(path).is_dir() else path
    more |= {a.name: rows[a.column] for a in record.attributes}
    return pd.concat(
        [labels, pd.DataFrame({k: v for k, v in more.items() if k not in labels}, rows.index)], axis="columns"
    )
