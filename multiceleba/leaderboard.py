"""`multiceleba leaderboard add / check / show`"""

from collections.abc import Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from multiceleba._util import cli
from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import OFFICIAL, file_safe, listed

if TYPE_CHECKING:
    from multiceleba.board.ranking import Leaderboard


def add(
    paths: Annotated[list[Path], cli.option("PATH...")],
    /,
    name: str,
    method: str | None = None,
    bias_labels: Annotated[str | None, cli.option("A,B")] = None,
    backbone: str | None = None,
    pretraining: str | None = None,
    resolution: int | None = None,
    selection: str | None = None,
    code: str | None = None,
    notes: str | None = None,
    trains_on_validation: bool = False,
    seeds: tuple[int, ...] = (),
    entries: cli.Entries = None,
    benchmark: cli.RunsBenchmark = None,
    root: cli.Root = None,
) -> None:
    """Make an entry from run folders, which describe themselves, or from test predictions.

    Args:
        paths: At least three run folders or prediction files, one for each seed.
        name: The entry's folder name.
        method: The method's name, as it is shown.
        bias_labels: The biases whose training labels it used, or none.
        backbone: Such as resnet18.
        pretraining: Such as ImageNet, or none.
        resolution: The images' side in pixels.
        selection: How its settings and checkpoint were chosen.
        code: Where its code is.
        notes: Anything else that a reader should know.
        trains_on_validation: It fitted weights to the validation split.
        seeds: Each file's seed. By default 0, 1, 2, ...
    """
    from multiceleba.board.entries import Description, write_entry
    from multiceleba.board.ranking import default_folder
    from multiceleba.predictions.run_folders import benchmark_of

    built = benchmark_of(paths, benchmark, root)
    known: dict[str, Any] = {
        "fingerprint": built.record.fingerprint,
        "seeds": seeds or tuple(range(len(paths))),
    }
    if any(path.is_dir() for path in paths):
        from reference_training.runs.submission import describe_runs

        if seeds:
            raise UserError("Run folders know their seeds, so leave out --seeds.")
        known, paths = describe_runs(paths, built.record)
    labels = bias_labels and tuple(b for b in listed(bias_labels) if b.lower() not in ("none", "no"))
    given = {
        "method": method,
        "bias_labels": () if labels == "" else labels,
        "backbone": backbone,
        "pretraining": pretraining,
        "resolution": resolution,
        "selection": selection,
        "code": code,
        "notes": notes,
        "trains_on_validation": trains_on_validation or None,
    }
    known |= {field: value for field, value in given.items() if value is not None}
    required = [f.name for f in fields(Description) if f.default is MISSING and f.name in given]
    if missing := [f"--{field.replace('_', '-')}" for field in required if field not in known]:
        raise UserError(f"Say what the method used: give {', '.join(missing)}.")
    folder = (entries or default_folder(built.record)) / file_safe(name)
    write_entry(folder, Description(**known), paths, built)
    print(f"Added {folder}")


def check(
    entries: cli.Entries = None, benchmark: cli.BenchmarkName = OFFICIAL, root: cli.Root = None
) -> None:
    """Recompute every entry's scores from its predictions, and fail if an entry breaks a rule."""
    from multiceleba.board.tables import format_check

    board, folder = _rank(entries, benchmark, root)
    if not board.tracks and not board.refused:
        raise UserError(f"There are no entries in {folder}.")
    print(format_check(board))
    if board.refused:
        raise UserError(f"The check refused {counted(len(board.refused), 'folder')} in {folder}.")


def show(
    format: Literal["terminal", "markdown", "html"] | None = None,
    out: Annotated[Path | None, cli.option("FILE")] = None,
    entries: cli.Entries = None,
    benchmark: cli.BenchmarkName = OFFICIAL,
    root: cli.Root = None,
) -> None:
    """Rank the entries by scores recomputed from their predictions.

    Args:
        format: By default the ending of --out decides.
        out: Write to this file, not to standard output.
    """
    from multiceleba._util.files import write_atomically
    from multiceleba.board import tables
    from multiceleba.board.page import format_html

    by_ending = {".md": "markdown", ".html": "html", ".htm": "html"}.get(out.suffix.lower() if out else "")
    render = {"terminal": tables.format_terminal, "markdown": tables.format_markdown, "html": format_html}
    text = render[format or by_ending or "terminal"](_rank(entries, benchmark, root)[0])
    if out:
        write_atomically(out, f"{text}\n".encode())
    print(f"Wrote {out}" if out else text)


def _rank(entries: Path | None, benchmark: str, root: Path | None) -> tuple["Leaderboard", Path]:
    from multiceleba.benchmark import store
    from multiceleba.board.ranking import default_folder, rank

    if entries and not entries.is_dir():
        raise UserError(f"{entries} is not a folder.")
    built = store.load(benchmark, root)
    folder = entries or default_folder(built.record)
    return rank(folder, built), folder


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("leaderboard", {"add": add, "check": check, "show": show}, arguments)


if __name__ == "__main__":
    main()
