"""`multiceleba COMMAND`, the same as `python -m multiceleba.COMMAND`."""

import sys
from collections.abc import Sequence
from importlib import import_module

from multiceleba import __version__
from multiceleba._util.errors import unknown_name

COMMANDS = {
    "demo": "run the whole pipeline on synthetic images, with no download",
    "build": "build MultiCelebA, another published benchmark, a custom split, or your own",
    "list": "show what is built, and the data sets and methods there are",
    "analyze": "find out which attributes are shortcuts",
    "train": "train the paper's method or a baseline",
    "sweep": "tune methods on validation and repeat them over seeds, here or on Slurm",
    "predict": "apply a run to a split, another benchmark or new images",
    "evaluate": "score runs or prediction files",
    "inspect": "see what a model leans on, and its worst slices and mistakes, on one page",
    "leaderboard": "add, check and show entries",
    "export": "write a benchmark for other tools, or a contact sheet",
}


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in COMMANDS:
        import_module(f"multiceleba.{name}").main(rest)
    elif name in ("-h", "--help"):
        print("usage: multiceleba COMMAND [--help] ...\n")
        print(*(f"  {command:13}{summary}" for command, summary in COMMANDS.items()), sep="\n")
    elif name == "--version":
        print(__version__)
    else:
        sys.exit(f"error: {unknown_name('command', name, COMMANDS)}")


if __name__ == "__main__":
    main()
