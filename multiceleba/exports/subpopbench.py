"""The CSV of SubpopBench, BalancingGroups and XRM."""

from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba._util.delimited import inert_path
from multiceleba.benchmark.benchmark import Split

# Their loaders open these two by name. Most of the others open metadata.csv.
_SUFFIXES = {"multiceleba": "_celeba", "celeba": "_celeba", "waterbirds": "_waterbirds"}


def write(splits: list[Split], folder: Path) -> None:
    """`a` packs the bias values, the first varying slowest. Names are relative to the unpacked images."""
    sizes = [len(bias.values) for bias in splits[0].grouping.biases]
    parts = [
        pd.DataFrame(
            {
                "filename": list(map(inert_path, split.ids)),
                "split": split.rows["split"],
                "y": split.targets,
                "a": np.ravel_multi_index(tuple(split.bias_values.T), sizes) if sizes else 0,
            }
        )
        for split in splits
    ]
    name = f"metadata{_SUFFIXES.get(splits[0].benchmark.record.data_set or '', '')}.csv"
    pd.concat(parts, ignore_index=True).to_csv(folder / name, index_label="id", lineterminator="\n")
