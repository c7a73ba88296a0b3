"""`multiceleba demo`"""

import io
import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from multiceleba._util import cli
from multiceleba._util.errors import UserError

_NAME = "demo"
_SMALL_NETWORK = ("--model", "mlp", "--resolution", "32")
_TRAINING = ("--preset", "quick", *_SMALL_NETWORK, "--optimizer", "adamw", "--lr", "0.001", "--shift", "0")


def demo(out: Annotated[Path, cli.option("DIR")] = Path("multiceleba-demo"), root: cli.Root = None) -> None:
    """Draw cartoon faces with planted shortcuts, and run every command on them. It needs no network.

    Args:
        out: Where to put the data, the runs and the leaderboard page. An earlier demo there is replaced.
    """
    import torch

    from multiceleba.datasets.celeba import labels, synthetic

    torch.set_num_threads(1)  # On so small a network, threads mostly wait for each other.
    source, entries, page = out / "synthetic-celeba", out / "entries", out / "leaderboard.html"
    if out.exists() and any(out.iterdir()) and not (source / labels.SYNTHETIC_MARK).exists():
        raise UserError(f"{out} holds other files. Choose another --out.")
    runs = {method: [out / "runs" / f"{method}-{seed}" for seed in range(3)] for method in ("erm", "moo")}
    for made in (*runs["erm"], *runs["moo"], entries / "erm", entries / "moo", out / "examples"):
        shutil.rmtree(made, ignore_errors=True)

    def run(*arguments: object, quietly: bool = False) -> None:
        _run([*map(str, arguments), "--benchmark", _NAME, "--root", str(root or out)], quietly)

    print("SYNTHETIC DATA. These are cartoon faces, and no figure below says anything about CelebA.")
    synthetic.make_copy(source, sizes=(5000, 800, 1600), guiding=0.87)
    run("build", "--source", source, "--guiding", "0.9")
    run("export", "sheet", "--out", out / "examples")
    run("analyze", *_SMALL_NETWORK, "--out", out / "analysis", quietly=True)
    print(*(out / "analysis" / "attributes.txt").read_text("utf-8").splitlines()[-1:])
    for method, folders in runs.items():
        for seed, folder in enumerate(folders):
            run("train", "--method", method, *_TRAINING, "--seed", seed, "--out", folder, quietly=True)
        run("leaderboard", "add", *folders, "--name", method, "--entries", entries)
    predictions = {method: [folder / "predictions-test.csv" for folder in runs[method]] for method in runs}
    run("evaluate", *predictions["moo"], "--against", *predictions["erm"])
    run("leaderboard", "show", "--entries", entries)
    run("leaderboard", "show", "--entries", entries, "--out", page)
    print(f"\nAll of this was synthetic. Open {page}, and see the faces in {out / 'examples' / 'train.png'}.")


def _run(arguments: list[str], quietly: bool) -> None:
    """Show a command as the user would type it, and run it."""
    from multiceleba.__main__ import main as multiceleba

    print(f"\n$ {cli.command_line(*arguments)}", flush=True)
    with redirect_stdout(io.StringIO() if quietly else sys.stdout):
        multiceleba(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("demo", demo, arguments)


if __name__ == "__main__":
    main()
