"""`multiceleba evaluate`"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from multiceleba import cli
from multiceleba.errors import UserError
from multiceleba.names import OFFICIAL

log = logging.getLogger("multiceleba.evaluate")


def evaluate(
    files: Annotated[list[Path], arg(metavar="FILE...")],
    /,
    biases: cli.Biases = None,
    split: Annotated[str, arg(metavar="{train,val,test}")] = "test",
    against: Annotated[tuple[Path, ...], arg(metavar="FILE...")] = (),
    resamples: int = 10_000,
    json: cli.Json = False,
    benchmark: cli.BenchmarkName = OFFICIAL,
    root: cli.Root = None,
) -> None:
    """Score predictions, with 95% intervals.

    Args:
        files: Tables with `image_id` and `prediction`. Several files are several seeds of one method.
        split: The split that was predicted.
        against: Another method's files, to compare with image by image.
        resamples: Changes no number: the intervals are computed, not drawn.
    """
    from multiceleba.benchmark import store
    from multiceleba.files import to_json
    from multiceleba.reports.scores import format_lead
    from multiceleba.scoring.matching import match_predictions
    from multiceleba.scoring.scores import Resampled

    if not files:
        raise UserError("Name a prediction file to score.")
    methods = [files, against] if against else [files]
    scored = store.load(benchmark, root).split(split, biases)
    runs = [[match_predictions(path, scored) for path in paths] for paths in methods]
    if any(len({classes.tobytes() for classes in seeds}) < len(seeds) for seeds in runs):
        log.warning("Two files have the same predictions. If they are one run, the spread is too small.")
    resampled = Resampled(scored, runs, resamples)
    report = resampled.report()
    if json:
        comparison = (
            {"against": resampled.report(1).to_dict(), "lead": resampled.lead(0, 1)} if against else {}
        )
        print(to_json(report.to_dict() | comparison).decode(), end="")
    else:
        print(report)
        if against:
            ours, theirs = (f"{paths[0]}{', ...' * (len(paths) > 1)}" for paths in methods)
            print("", format_lead(resampled.lead(0, 1), ours, theirs), sep="\n")


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("evaluate", evaluate, arguments)


if __name__ == "__main__":
    main()
