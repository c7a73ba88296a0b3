"""The CSV of SubpopBench, BalancingGroups and XRM."""

from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba._util.delimited import inert_path
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.sources.images import file_names

# Their loaders open these two by name. Most of the others open metadata.csv.
_SUFFIXES = {"multiceleba": "_celeba", "celeba": "_celeba", "waterbirds": "_waterbirds"}


def write(splits: list[Split], folder: Path) -> None:
    """`a` packs the bias values, the first varying slowest, or is -1. Names are relative to the images."""
    parts = [
        pd.DataFrame(
            {
                "filename": list(map(inert_path, file_names(split.rows))),
                "split": split.rows["split"],
                "y": split.targets,
                "a": _packed(split),
            }
        )
        for split in splits
    ]
    name = f"metadata{_SUFFIXES.get(splits[0].benchmark.record.data_set or '', '')}.csv"
    pd.concat(parts, ignore_index=True).to_csv(folder / name, index_label="id", lineterminator="\n")


def _packed(split: Split) -> np.ndarray:
    packed = np.zeros(len(split), dtype=np.int64)
    for bias, values in zip(split.grouping.biases, split.bias_values.T, strict=True):
        packed = packed * len(bias.values) + values
    return np.where(split.cells == UNKNOWN, UNKNOWN, packed)
