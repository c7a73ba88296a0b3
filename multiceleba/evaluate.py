"""`multiceleba evaluate`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from multiceleba._util import cli
from multiceleba._util.errors import UserError
lazy from multiceleba._util.files import to_json
lazy from multiceleba.benchmark.benchmark import Split
lazy from multiceleba.board.folders import find_entry, names_entry
lazy from multiceleba.predictions.matching import match_with_scores
lazy from multiceleba.predictions.repeats import refuse_repeats
lazy from multiceleba.predictions.run_folders import split_to_score
lazy from multiceleba.scoring.probabilities import Predictions
lazy from multiceleba.scoring.report import format_lead
lazy from multiceleba.scoring.scores import Comparison


def evaluate(
    files: Annotated[list[Path], cli.option("RUN_OR_FILE...")],
    /,
    biases: cli.Biases = None,
    split: Annotated[str, cli.option("{train,val,test}")] = "test",
    against: Annotated[tuple[Path, ...], cli.option("RUN_OR_FILE...")] = (),
    resamples: Annotated[int | None, cli.option("INT")] = None,
    json: cli.Json = False,
    benchmark: cli.RunsBenchmark = None,
    root: cli.Root = None,
) -> None:
    """Score predictions on every cell (a class with one value of each bias), with 95% intervals.

    Args:
        files: Run folders, or tables with `image_id` and `prediction`. Several are seeds of one method.
            With probabilities or logits, AUROC, log loss and calibration error are added.
        split: The split that was predicted.
        against: Compare with another method: its runs, its files, or a leaderboard entry, such as moo.
        resamples: Has no effect: the intervals are computed, not drawn.
    """
    if not files:
        raise UserError("Name a prediction file or a run's folder to score.")
    is_entry = len(against) == 1 and names_entry(against[0])
    scored = split_to_score([*files, *(() if is_entry else against)], split, benchmark, biases, root)
    methods = [_of_files(files, scored)]
    if against:
        methods.append(_of_entry(against[0], scored) if is_entry else _of_files(against, scored))
    compared = Comparison(scored, [runs for _, runs in methods])
    report = compared.report()
    if json:
        comparison = {"against": compared.report(1).to_dict(), "lead": compared.lead(0, 1)} if against else {}
        print(to_json(report.to_dict() | comparison).decode(), end="")
    else:
        print(report)
        if against:
            print("", format_lead(compared.lead(0, 1), *(name for name, _ in methods)), sep="\n")


def _of_files(paths: Sequence[Path], split: Split) -> tuple[str, list[Predictions]]:
    runs = [match_with_scores(path, split) for path in paths]
    refuse_repeats(runs, paths)
    return f"{paths[0]}{', ...' if len(paths) > 1 else ''}", runs


def _of_entry(name: Path, split: Split) -> tuple[str, list[Predictions]]:
    entry = find_entry(name, split)
    return f"the entry {entry.name}", list(map(Predictions, entry.runs))


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("evaluate", evaluate, arguments)


if __name__ == "__main__":
    main()
