"""`multiceleba COMMAND`, the same as `python -m multiceleba.COMMAND`."""

import sys
from collections.abc import Sequence
from importlib import import_module

from multiceleba import __version__
from multiceleba._util.errors import unknown_name

COMMANDS = {
    "demo": "start here: see a model take shortcuts, with no download",
    "build": "make a benchmark: MultiCelebA, another, or one from your data",
    "list": "show what is built, and the data sets and methods there are",
    "analyze": "find out which attributes are shortcuts",
    "train": "train a network with one method, and score it",
    "sweep": "tune methods and repeat them over seeds, here or on Slurm",
    "predict": "apply a run to a split, another benchmark or new images",
    "evaluate": "score runs or prediction files",
    "inspect": "see on one page what a model leans on, and its worst mistakes",
    "leaderboard": "rank your results beside ours, as a page, a table or a figure",
    "export": "write a benchmark for other tools, or a contact sheet",
}
_WORDS = """\
A bias is an attribute that goes with the class in training, such as gender with
high cheekbones. For one image it is guiding (G) if it points to the right
class, and conflicting (C) if not. A cell is a class with one value of each
bias. A run is one training, and the folder that it leaves."""


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in COMMANDS:
        import_module(f"multiceleba.{name}").main(rest)
    elif name in ("-h", "--help"):
        print("usage: multiceleba COMMAND [--help] ...\n")
        print(*(f"  {command:13}{summary}" for command, summary in COMMANDS.items()), sep="\n")
        print(f"\n{_WORDS}")
    elif name == "--version":
        print(__version__)
    else:
        sys.exit(f"error: {unknown_name('command', name, COMMANDS)}")


if __name__ == "__main__":
    main()
