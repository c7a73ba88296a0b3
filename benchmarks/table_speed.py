"""Time and peak memory of building a large, messy table: no splits, people, unknown labels and an age.

python -m benchmarks.table_speed --rows 1000000 --files 100000
"""

import tempfile
from pathlib import Path

import tyro

from benchmarks.everything import run

PREPARE = """
import sys, pathlib, numpy as np, pandas as pd
from PIL import Image
rows, has_files, rng = int(sys.argv[1]), sys.argv[2] == "True", np.random.default_rng(0)
patient = rng.integers(rows // 3, size=rows)
files = [f"{number // 1000:04d}/{number:08d}" for number in range(rows)]
pd.DataFrame({
    "path": [f"/cluster/archive/scans/{file}.dcm" for file in files],
    "patient_id": [f"P{number:07d}" for number in patient],
    "label": rng.choice(["healthy", "sick"], rows),
    "sex": rng.choice(["F", "M", "", "unknown"], rows),
    "age": rng.uniform(18, 90, rows).round(1),
    "site": rng.choice(list("ABCDE"), rows),
}).sample(frac=1, random_state=0).to_csv("table.csv", index=False)
for file in files * has_files:
    pathlib.Path("scans", file).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(256, size=(32, 32), dtype=np.uint8)).save(f"scans/{file}.jpg")
"""
BUILD = "-m multiceleba build --table table.csv --biases sex,age,site"


def main(rows: int = 1_000_000, files: int = 100_000):
    """
    Args:
        rows: For the build with labels only.
        files: For the build that finds and compares images, which are JPEGs of 32 pixels. 0 skips it.
    """
    checkout = Path(__file__).parents[1]
    for count, options in ((rows, "--labels-only"), (files, "--source scans")):
        with tempfile.TemporaryDirectory() as folder:
            if count:
                run(folder, checkout, "-c", PREPARE, str(count), str("scans" in options))
                seconds, megabytes, _ = run(folder, checkout, *f"{BUILD} {options}".split())
                print(f"{count:,} rows, {options}: {seconds:.1f} s, {megabytes:,.0f} MB")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
