"""Write a sample of every stored format, from random pixels, into a new folder.

    python -m tests.formats.make_samples tests/formats/v2

Run it when a format's version rises. The earlier folders stay as they are, and must keep opening.
"""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image

from multiceleba.__main__ import main
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Preprocessing, Record
from multiceleba.sources.images import ARRAY_COLUMN, ImageSource, index_folder
from multiceleba.sources.tree import Tree
from reference_training import train
from reference_training.engine import checkpoint, loop

SETTINGS = {"model": "pixelnet", "resolution": 4, "batch_size": 8, "steps": 8, "eval_every": 4, "shift": 0}
SETTINGS |= {"benchmark": "array", "root": ".", "precision": "float32", "lr": 0.01, "select": "last"}
SETTINGS |= {"optimizer": "adam", "weight_decay": 0}


def write_benchmarks():
    """The same table three times: with its images in an array, a zip and a folder. Paths are relative."""
    rows = np.arange(48)
    ids = [f"{row:02d}.png" for row in rows]
    pixels = np.random.default_rng(0).integers(256, size=(48, 4, 4, 3), dtype=np.uint8)
    np.save("images.npy", pixels)
    Path("images").mkdir()
    for name, image in zip(ids, pixels, strict=True):
        Image.fromarray(image).save(Path("images", name))
    zipped = Tree.open(Path(shutil.make_archive("images", "zip", "images")), Path()).images(ids)
    places = {
        "array": ("images.npy", pd.DataFrame({ARRAY_COLUMN: rows}, index=ids)),
        "zip": ("images.zip", zipped.index),
        "folder": ("images", index_folder(Path("images"), ids).index),
    }
    bias = Attribute("tint", "tint", ("warm", "cold"), (0, 1))
    labels = {"split": rows // 16, "target": rows % 2, bias.column: rows // 2 % 2, "person": rows // 3}
    table = pd.DataFrame({"image_id": ids, **labels, "available": True})
    record = Record("", Attribute("shape", "shape", ("round", "square")), (bias,), ("tint",), (("tint",),))
    for name, (path, index) in places.items():
        own = replace(
            record, name=name, images=ImageSource(path), preprocessing=Preprocessing(4, 4), synthetic=True
        )
        store.save(Benchmark.assemble(own, table.join(index, on="image_id")), ".")


def write_runs():
    runs = [train("moo", "quick", out=f"seed-{seed}", seed=seed, **SETTINGS).folder for seed in range(3)]
    main(
        [
            "leaderboard",
            "add",
            *runs,
            "--name",
            "moo",
            "--entries",
            "entries",
            "--benchmark",
            "array",
            "--root",
            ".",
        ]
    )
    Path(runs[0]).rename("finished")
    save = checkpoint.save

    def save_and_stop_halfway(path, state, progress):
        save(path, state, progress)
        if progress.step == 4:
            raise KeyboardInterrupt

    stopping = patch.object(checkpoint, "save", save_and_stop_halfway)
    with stopping, patch.object(loop, "CHECKPOINT_SECONDS", 0), suppress(KeyboardInterrupt):
        train("moo", "quick", out="interrupted", **SETTINGS)
    for folder in runs[1:]:
        shutil.rmtree(folder)
    for extra in Path().glob("*/.lock"):
        extra.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_benchmarks()
    write_runs()
