"""Check every shipped entry, and write each benchmark's leaderboard page.

python -m benchmarks.leaderboards site/leaderboards [--source FOLDER_WITH_THE_DATA_SETS]

Scoring needs the labels, which this project may not hold. Without --source they are downloaded, on their data
sets' terms, and are deleted at the end.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from multiceleba.board.folders import SHIPPED, entries_in

BUILT_WITH = {
    "multiceleba": ["multiceleba"],
    "multiceleba-partial": ["multiceleba", "--ids", "sample"],
    "multi-color-mnist": ["multi-color-mnist"],
    "multi-color-mnist-on-test": ["multi-color-mnist", "--select-on-test"],
    "bar": ["bar"],
}
NO_DOWNLOAD = {"bar"}


def succeeds(*arguments):
    return subprocess.run([sys.executable, "-m", "multiceleba", *arguments]).returncode == 0


def verdict(board, out, source):
    if board.name not in BUILT_WITH:
        return "FAILED: add its benchmark to BUILT_WITH in benchmarks/leaderboards.py"
    if board.name in NO_DOWNLOAD and not source:
        return "NOT CHECKED: its labels cannot be downloaded, so run this with --source"
    name, copy = board.name.removesuffix("-partial"), ["--source", source] if source else []
    with tempfile.TemporaryDirectory() as root:
        if not succeeds(
            "build", "--labels-only", "--root", root, *copy, "--benchmark", *BUILT_WITH[board.name]
        ):
            return "FAILED: its labels could not be had"
        place = ["--root", root, "--benchmark", name, "--entries", board]
        page = out / f"{board.name}.html"
        is_valid = succeeds("leaderboard", "check", *place)
        return "ok" if is_valid and succeeds("leaderboard", "show", *place, "--out", page) else "FAILED"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--source", type=Path)
    options = parser.parse_args()
    verdicts = {board.name: verdict(board, options.out, options.source) for board in entries_in(SHIPPED)}
    print("", *(f"{name}: {said}" for name, said in verdicts.items()), sep="\n")
    sys.exit(any(said.startswith("FAILED") for said in verdicts.values()))


if __name__ == "__main__":
    main()
