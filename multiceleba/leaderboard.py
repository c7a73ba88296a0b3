"""`multiceleba leaderboard add / check / show`"""

from collections.abc import Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from multiceleba._util import cli
from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import OFFICIAL, file_safe, listed
lazy from multiceleba.benchmark import store
lazy from multiceleba.board.entries import Description, write_entry
lazy from multiceleba.board.folders import default_folder, entries_in, shipped_for
lazy from multiceleba.board.forms import form_of, format_board, format_check, save_board
lazy from multiceleba.board.ranking import Leaderboard, rank
lazy from multiceleba.board.tracks import track_of
lazy from multiceleba.predictions.run_folders import benchmark_of
lazy from reference_training.runs.submission import describe_runs

_Form = Literal["terminal", "markdown", "html", "latex", "csv"]


def add(
    paths: Annotated[list[Path], cli.option("PATH...")],
    /,
    name: Annotated[str, cli.option("NAME")],
    method: cli.Text = None,
    bias_labels: Annotated[str | None, cli.option("A,B")] = None,
    validation_labels: Annotated[
        Literal["yes", "no"] | None, cli.option(default="the runs', else yes")
    ] = None,
    backbone: cli.Text = None,
    pretraining: cli.Text = None,
    resolution: Annotated[int | None, cli.option("INT")] = None,
    selection: cli.Text = None,
    code: cli.Text = None,
    notes: cli.Text = None,
    trains_on_validation: cli.Flag = False,
    model_labels: cli.Text = None,
    features: cli.Flag = False,
    seeds: Annotated[tuple[int, ...], cli.option("INT...", "0 1 2 ...")] = (),
    entries: cli.Entries = None,
    benchmark: cli.RunsBenchmark = None,
    root: cli.Root = None,
) -> None:
    """Make an entry: one method's test predictions for several seeds, and what it used.

    Run folders need only --name. With prediction files, also say what the method used.

    Args:
        paths: At least three run folders or prediction files, one for each seed.
        name: The entry's folder name.
        method: The method's name, as it is shown.
        bias_labels: The biases whose training labels it used, or none.
        validation_labels: Whether validation's bias labels chose its settings or checkpoint, or fitted it.
        backbone: The network, such as resnet18.
        pretraining: What the network was pretrained on, such as ImageNet, or none.
        resolution: The images' side in pixels.
        selection: How its settings and checkpoint were chosen.
        code: Where its code is.
        notes: Anything else that a reader should know.
        trains_on_validation: It fitted weights to the validation split.
        model_labels: If a model filled in bias labels: how many, and from what.
        features: It trained on a frozen backbone's cached features.
        seeds: Each file's seed.
    """
    built = benchmark_of(paths, benchmark, root)
    known: dict[str, Any] = {
        "fingerprint": built.record.fingerprint,
        "seeds": seeds or tuple(range(len(paths))),
        "validation_labels": True,
        "settings": {"features": True} if features else {},
    }
    labels = bias_labels and tuple(b for b in listed(bias_labels) if b.lower() not in ("none", "no"))
    if any(path.is_dir() for path in paths):
        if seeds or features:
            raise UserError(
                f"Run folders say this themselves, so leave out --{'seeds' if seeds else 'features'}."
            )
        known, paths = describe_runs(paths, built.record)
        if known.get("bias_labels") and labels in ("", ()):
            raise UserError("These runs trained with bias labels, so leave out --bias-labels.")
        if known["validation_labels"] and validation_labels == "no":
            raise UserError("These runs had validation's bias labels, so leave out --validation-labels.")
    given = {
        "method": method,
        "bias_labels": () if labels == "" else labels,
        "validation_labels": validation_labels and validation_labels == "yes",
        "backbone": backbone,
        "pretraining": pretraining,
        "resolution": resolution,
        "selection": selection,
        "code": code,
        "notes": notes,
        "model_labels": model_labels,
        "trains_on_validation": trains_on_validation or None,
    }
    known |= {field: value for field, value in given.items() if value is not None}
    required = [f.name for f in fields(Description) if f.default is MISSING and f.name in given]
    if missing := [f"--{field.replace('_', '-')}" for field in required if field not in known]:
        raise UserError(f"Say what the method used: give {', '.join(missing)}.")
    folder = (entries or default_folder(built.record)) / file_safe(name)
    entry = write_entry(folder, Description(**known), paths, built)
    print(f"Added {folder}\nIts track: {track_of(entry.description, built.record)}")


def check(
    entries: cli.Entries = None, benchmark: cli.BenchmarkName = OFFICIAL, root: cli.Root = None
) -> None:
    """Recompute every entry's scores from its predictions, and fail if an entry breaks a rule.

    With --entries, only that folder is checked. Otherwise the shipped entries are too.
    """
    board, folder = _rank(entries, benchmark, root, with_shipped=entries is None)
    if not board.tracks and not board.refused:
        raise UserError(f"There are no entries in {folder}.")
    print(format_check(board))
    if board.refused:
        raise UserError(f"The check refused {counted(len(board.refused), 'folder')} in {folder}.")


def show(
    format: Annotated[_Form | None, cli.option(default="by the ending of --out, else terminal")] = None,
    out: Annotated[Path | None, cli.option("FILE")] = None,
    only_mine: cli.Flag = False,
    entries: cli.Entries = None,
    benchmark: cli.BenchmarkName = OFFICIAL,
    root: cli.Root = None,
) -> None:
    """Rank your entries and the shipped ones, by scores recomputed from their predictions.

    Args:
        format: The form to print or write.
        out: Write a page (.html, .md, .txt), a table (.tex, .csv) or a figure (.png, .pdf, .svg).
        only_mine: Leave out the entries that ship with the package.
    """
    form = format or (form_of(out) if out else "terminal")
    board, _ = _rank(entries, benchmark, root, with_shipped=not only_mine)
    if out:
        save_board(board, form, out)
    print(f"Wrote {out}" if out else format_board(board, form))


def _rank(
    entries: Path | None, benchmark: str, root: Path | None, with_shipped: bool
) -> tuple[Leaderboard, Path]:
    if entries and not entries.is_dir():
        raise UserError(f"{entries} is not a folder.")
    built = store.load(benchmark, root)
    folder = entries or default_folder(built.record)
    return rank(entries_in(folder), shipped_for(built.record) if with_shipped else [], built), folder


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("leaderboard", {"add": add, "check": check, "show": show}, arguments)


if __name__ == "__main__":
    main()
