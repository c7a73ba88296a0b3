from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from multiceleba.benchmark import store


@pytest.fixture
def rows():
    """Two classes and two biases in no order of names, five noisy images in each cell of each split."""
    rng = np.random.default_rng(0)
    cells = [(s, *cell) for s in ("train", "val", "test") for cell in np.ndindex(2, 2, 2) for _ in range(5)]
    table = pd.DataFrame(cells, columns=["split", "target", "a", "b"])
    table["path"] = [f"{number:03d}.png" for number in rng.permutation(len(table))]
    for path in table["path"]:
        Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).save(path)
    return table


@pytest.fixture
def own(cli):
    """Build a table as the benchmark `t`, and return that."""

    def built(table, *options, biases="a"):
        Path("t.csv").write_text(table.to_csv(index=False), "utf-8")
        cli("build", "--table", "t.csv", "--biases", biases, *options)
        return store.load("t")

    return built
