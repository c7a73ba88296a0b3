"""`multiceleba evaluate`"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from multiceleba._util import cli
from multiceleba._util.errors import UserError

log = logging.getLogger("multiceleba.evaluate")


def evaluate(
    files: Annotated[list[Path], arg(metavar="FILE...")],
    /,
    biases: cli.Biases = None,
    split: Annotated[str, arg(metavar="{train,val,test}")] = "test",
    against: Annotated[tuple[Path, ...], arg(metavar="FILE...")] = (),
    resamples: int | None = None,
    json: cli.Json = False,
    benchmark: cli.RunsBenchmark = None,
    root: cli.Root = None,
) -> None:
    """Score predictions, with 95% intervals.

    Args:
        files: Run folders, or tables with `image_id` and `prediction`. Several are seeds of one method.
            With probabilities or logits, AUROC, log loss and calibration error are added.
        split: The split that was predicted.
        against: Another method's files or runs, to compare with image by image.
        resamples: Has no effect: the intervals are computed, not drawn.
    """
    from multiceleba._util.files import to_json
    from multiceleba.predictions.matching import match_with_scores
    from multiceleba.predictions.run_folders import split_to_score
    from multiceleba.scoring.report import format_lead
    from multiceleba.scoring.scores import Comparison

    if not files:
        raise UserError("Name a prediction file or a run's folder to score.")
    methods = [files, against] if against else [files]
    scored = split_to_score([*files, *against], split, benchmark, biases, root)
    runs = [[match_with_scores(path, scored) for path in paths] for paths in methods]
    if any(len({run.classes.tobytes() for run in seeds}) < len(seeds) for seeds in runs):
        log.warning("Two files have the same predictions. If they are one run, the spread is too small.")
    compared = Comparison(scored, runs)
    report = compared.report()
    if json:
        comparison = {"against": compared.report(1).to_dict(), "lead": compared.lead(0, 1)} if against else {}
        print(to_json(report.to_dict() | comparison).decode(), end="")
    else:
        print(report)
        if against:
            ours, theirs = (f"{paths[0]}{', ...' if len(paths) > 1 else ''}" for paths in methods)
            print("", format_lead(compared.lead(0, 1), ours, theirs), sep="\n")


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("evaluate", evaluate, arguments)


if __name__ == "__main__":
    main()
