"""`multiceleba inspect`"""

import logging
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from multiceleba._util import cli
from multiceleba._util.errors import UserError, printable
lazy from multiceleba._util.files import to_json, write_atomically
lazy from multiceleba.benchmark.benchmark import Split
lazy from multiceleba.board.folders import find_entry, names_entry
lazy from multiceleba.inspection.findings import Findings
lazy from multiceleba.inspection.gallery import Saliency, make_gallery
lazy from multiceleba.inspection.page import format_html
lazy from multiceleba.predictions.matching import match_with_scores
lazy from multiceleba.predictions.run_folders import split_to_score
lazy from multiceleba.scoring.probabilities import Predictions
lazy from reference_training.runs.saliency import Occluder

log = logging.getLogger("multiceleba.inspect")


def inspect(
    path: Annotated[Path, cli.option("RUN_OR_FILE")],
    /,
    out: Annotated[Path | None, cli.option("DIR", "inspections/NAME")] = None,
    split: Annotated[str, cli.option("{train,val,test}")] = "test",
    biases: cli.Biases = None,
    json: cli.Json = False,
    no_gallery: cli.Flag = False,
    no_saliency: cli.Flag = False,
    model: Annotated[str | None, cli.option("FILE.py:FUNCTION")] = None,
    device: Annotated[str | None, cli.option("NAME", "a GPU if there is one")] = None,
    benchmark: cli.RunsBenchmark = None,
    root: cli.Root = None,
) -> None:
    """Show on one page what a model leans on, where it is worst, and its most confident mistakes.

    Args:
        path: A run's folder, a table with `image_id` and `prediction`, or a leaderboard entry, such as moo.
        out: The folder to write inspection.html in, or a file ending in .html.
        split: The split that was predicted.
        no_gallery: Leave out all single images and their labels, so that the page can be shared.
        no_saliency: Leave out a run's saliency maps, which take most of the time.
        model: For the saliency maps of a run on your own network: the function that it was trained with.
        device: Where to compute the saliency maps, such as cpu or cuda:1.
    """
    is_entry = names_entry(path)
    is_run = path.is_dir() and not is_entry
    if model and not is_run:
        raise UserError(f"--model goes with a run's folder, and {path} is none. Leave it out.")
    inspected = split_to_score([] if is_entry else [path], split, benchmark, biases, root).scorable
    name, predictions = (_of_entry if is_entry else _of_file)(path, inspected)
    findings, gallery = Findings.of(inspected, predictions.classes), None
    if not no_gallery:
        saliency = "" if no_saliency else _saliency(path if is_run else None, inspected, model, device)
        gallery = make_gallery(inspected, predictions, findings.lowest_first, saliency)
        if gallery.lacks and is_run:
            log.warning("%s", gallery.lacks)
    out = out or Path("inspections", re.sub(r"\W+", "-", name).strip("-"))
    page = out if out.suffix.lower() == ".html" else out / "inspection.html"
    write_atomically(page, format_html(name, findings, gallery).encode())
    is_local = gallery and inspected.benchmark.record.provenance.is_celeba
    wrote = f"Wrote {page}" + (". It shows CelebA's data: keep it on this machine." if is_local else "")
    if json:
        log.info("%s", wrote)
        print(to_json(findings.to_dict() | {"page": str(page)}).decode(), end="")
    else:
        print(findings, printable(wrote), sep="\n")


def _of_file(path: Path, split: Split) -> tuple[str, Predictions]:
    name = path.resolve().name if path.is_dir() else Path(path.parent.name, path.name).as_posix()
    return name, match_with_scores(path, split)


def _of_entry(name: Path, split: Split) -> tuple[str, Predictions]:
    entry = find_entry(name, split)
    return f"{entry.name}, seed {entry.description.seeds[0]}", Predictions(entry.runs[0])


def _saliency(run: Path | None, split: Split, model: str | None, device: str | None) -> Saliency | str:
    """What makes the maps, or why there are none. The rest of the page is worth having without them."""
    if run is None:
        return "Saliency maps need the network: inspect a run's folder to see them."
    if not find_spec("captum"):
        return "Saliency maps need Captum: pip install captum"
    try:
        return Occluder(run, split, model, device)
    except UserError as error:
        if model or device:  # They were asked for.
            raise
        return f"No saliency maps are shown. {error}"


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("inspect", inspect, arguments)


if __name__ == "__main__":
    main()
