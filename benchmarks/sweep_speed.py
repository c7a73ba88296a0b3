"""Whole sweeps by the clock: Multi-Color MNIST's Table 4, here and in another checkout.

python -m benchmarks.sweep_speed --against FOLDER [--seeds 1] [--source MNIST] [--features ROOT]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro

HERE = Path(__file__).resolve().parents[1]
DIGITS = ("--benchmark", "multi-color-mnist")


def seconds(checkout, folder, *arguments):
    """One command in a process of its own, with all the cores."""
    environment = {name: text for name, text in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment |= {"PYTHONPATH": str(checkout), "MULTICELEBA_HOME": str(Path(folder, "root"))}
    command, start = [sys.executable, "-m", "multiceleba", *map(str, arguments)], time.perf_counter()
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stdout + ended.stderr)
    if arguments[0] == "sweep":
        print(ended.stdout, flush=True)
    return time.perf_counter() - start


def table_4(checkout, source, options):
    """Each checkout builds the benchmark in its own format, which is not timed."""
    with tempfile.TemporaryDirectory() as folder:
        seconds(checkout, folder, "build", *DIGITS, *(["--source", source.resolve()] if source else []))
        return seconds(checkout, folder, "sweep", "--table", 4, *DIGITS, *options)


def table_1(root, options):
    """A first run computes the features, which is not timed."""
    place = ("--preset", "features", "--root", root.resolve())
    with tempfile.TemporaryDirectory() as folder:
        seconds(HERE, folder, "train", "--method", "erm", *place)
        return {
            "a further run on features": seconds(
                HERE, folder, "train", "--method", "erm", "--seed", 1, *place
            ),
            "Table 1 on features, 8 trials": seconds(
                HERE, folder, "sweep", "--table", 1, "--trials", 8, *place, *options
            ),
        }


def main(
    against: Path | None = None,
    seeds: int = 3,
    source: Path | None = None,
    features: Path | None = None,
    steps: int | None = None,
):
    """
    Args:
        against: Time Table 4 here and in this checkout.
        seeds: For each method.
        source: A copy of MNIST. Without it, MNIST is downloaded.
        features: Time Table 1 on cached features, with the MultiCelebA in this root.
        steps: Shorten every run, to try this script.
    """
    if not (against or features):
        sys.exit("Give --against, --features or both.")
    options, times = ["--seeds", seeds, *(["--set", f"steps={steps}"] if steps else [])], {}
    if against:
        times["Table 4, here"] = table_4(HERE, source, options)
        times["Table 4, there"] = table_4(against.resolve(), source, options)
    if features:
        times |= table_1(features, options)
    print(*(f"{label:32}{taken:8,.1f} s" for label, taken in times.items()), sep="\n")
    if against:
        print(f"here against there: {times['Table 4, there'] / times['Table 4, here']:.2f}x")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
