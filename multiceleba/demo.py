"""`multiceleba demo`"""

import io
import json
import logging
import shutil
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

lazy import torch

from multiceleba._util import cli
from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike
lazy from multiceleba.__main__ import main as multiceleba
lazy from multiceleba.datasets.celeba import synthetic
lazy from multiceleba.datasets.celeba.labels import SYNTHETIC_MARK

_GUIDING = 0.9
_SMALL_NETWORK = ("--model", "mlp", "--resolution", "32")
_TRAINING = ("--preset", "quick", *_SMALL_NETWORK, "--steps", "240", "--eval-every", "60")
_TRAINING_RECIPE = ("--optimizer", "adamw", "--lr", "0.001", "--shift", "0")
_METHODS = {"erm": "plain training (erm)", "moo": "the paper's method (moo)"}
_COLUMNS = {"indist": "like training", "CC": "both mislead", "unbiased": "all cases alike"}


def draw_faces(folder: PathLike) -> Path:
    """Write the demo's 7,400 cartoon faces in CelebA's layout, and return the folder to build from."""
    return synthetic.make_copy(Path(folder), sizes=(5000, 800, 1600), guiding=0.87)


@dataclass(frozen=True)
class _Commands:
    """Runs commands on the demo's benchmark. What a user would type and see goes to the transcript."""

    root: Path
    transcript: Path

    def __call__(self, *arguments: object) -> str:
        words = [*map(str, arguments), "--benchmark", "demo", "--root", str(self.root)]
        logging.disable(logging.INFO)
        try:
            with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
                multiceleba(words)
        finally:
            logging.disable(logging.NOTSET)
        with self.transcript.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(f"$ {cli.command_line(*words)}", printed.getvalue(), sep="\n", file=file)
        return printed.getvalue()


def demo(out: Annotated[Path, cli.option("DIR")] = Path("multiceleba-demo"), root: cli.Root = None) -> None:
    """See a model take shortcuts on cartoon faces, and a method cure it. Nothing is downloaded.

    Args:
        out: Where to put the data, the runs and the two pages. An earlier demo there is replaced.
    """
    torch.set_num_threads(1)  # On so small a network, threads mostly wait for each other.
    source, entries, run = out / "synthetic-celeba", out / "entries", _Commands(root or out, out / "log.txt")
    if out.exists() and any(out.iterdir()) and not (source / SYNTHETIC_MARK).exists():
        raise UserError(f"{out} holds other files. Choose another --out.")
    runs = {method: [out / "runs" / f"{method}-{seed}" for seed in range(3)] for method in _METHODS}
    for made in (*runs["erm"], *runs["moo"], entries / "erm", entries / "moo", out / "examples"):
        shutil.rmtree(made, ignore_errors=True)
    run.transcript.unlink(missing_ok=True)

    _say(
        "SYNTHETIC DATA. These are cartoon faces, and no figure below says anything about CelebA.",
        "\n1. build: the task is to tell high cheekbones from low ones, with two shortcuts planted.",
        f"   Gender and age each give the answer away for {_GUIDING:.0%} of training, but not in testing.",
    )
    run("build", "--source", draw_faces(source), "--guiding", _GUIDING)
    run("export", "sheet", "--out", out / "examples")

    _say("\n2. analyze: where both agree with the target, which does a network follow? (50% is chance.)")
    run("analyze", *_SMALL_NETWORK, "--out", out / "analysis")
    cues = json.loads((out / "analysis" / "analysis.json").read_bytes())["cues"]
    _say("   " + ", ".join(f"{cue} {cues[cue]:.0f}%" for cue in sorted(cues, key=cues.get, reverse=True)))

    _say("\n3. train and evaluate: two methods, three seeds each. Test accuracy, by what the shortcuts do:")
    _say("\n" + _row("", *_COLUMNS.values()))
    for method, folders in runs.items():
        for seed, folder in enumerate(folders):
            run("train", "--method", method, *_TRAINING, *_TRAINING_RECIPE, "--seed", seed, "--out", folder)
        run("leaderboard", "add", *folders, "--name", method, "--entries", entries)
        metrics = json.loads(run("evaluate", *folders, "--json"))["metrics"]
        _say(_row(_METHODS[method], *(f"{metrics[name]['value']:.0f}%" for name in _COLUMNS)))

    _say("\n4. inspect: what does plain training lean on?")
    inspection, board = out / "inspection.html", out / "leaderboard.html"
    _say(*_leanings(json.loads(run("inspect", runs["erm"][0], "--out", inspection, "--json"))["reliance"]))
    run("leaderboard", "show", "--entries", entries, "--out", board)
    _say(
        f"\nEach command and its output are in {run.transcript}. Now open the two pages:",
        f"   the ranking, with intervals   {board}",
        f"   why plain training fails      {inspection}",
    )


def _row(name: str, *cells: str) -> str:
    return f"   {name:24}" + "".join(f"{cell:>18}" for cell in cells)


def _leanings(reliances: dict[str, dict[str, Any]]) -> list[str]:
    found = [reliance for reliance in reliances.values() if reliance["found"]]
    return [
        *(
            f'   It says "{r["predicted"]}" for {r["share_with"]:.0f}% of {r["having"]} faces, '
            f"and for {r['share_without']:.0f}% of others like them."
            for r in found
        ),
        f"   On the other {len(reliances) - len(found)} attributes, no reliance shows.",
    ]


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("demo", demo, arguments)


if __name__ == "__main__":
    main()
