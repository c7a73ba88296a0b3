"""A sweep's outcome as a leaderboard entry, beside those of other sweeps and in place of its own last."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from multiceleba._util.errors import UserError, counted
from multiceleba._util.files import from_json, read_limited
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.board.entries import Description, ranking_split, read_entry, write_entry
from multiceleba.predictions.matching import match_predictions
from reference_training import methods
from reference_training.runs.submission import describe_runs
from reference_training.sweeps.search import Outcome

log = logging.getLogger("multiceleba.sweep")
_SUPERSEDED = ".superseded"
"""Hidden folders are not ranked."""


@dataclass(frozen=True)
class Request:
    """What a sweep was asked for. Only the same request supersedes an entry, so a trial never does."""

    preset: str
    fixed: dict[str, Any]
    trials: int
    seeds: int


def enter(outcome: Outcome, entries: Path, benchmark: Benchmark, request: Request) -> None:
    description, files = _describe(outcome, benchmark, request)
    name = f"{outcome.variant.name}-{request.preset}"
    folders = [entries / name, entries / f"{name}-{description.settings['sweep']}"]
    own = next((folder for folder in folders if _is_own(folder, description)), None)
    if own and _agrees(own, description, files, benchmark):
        log.info("Its entry is %s", own)
        return
    if own:  # Even if the new entry is refused: the old one no longer says what the sweep gives.
        places = (entries / _SUPERSEDED / f"{own.name}-{number}" for number in count(1))
        kept = next(place for place in places if not place.exists())
        kept.parent.mkdir(exist_ok=True)
        own.rename(kept)
        log.info("%s is superseded, and is kept in %s", own, kept)
    folder = own or (folders[1] if folders[0].exists() else folders[0])
    try:
        write_entry(folder, description, files, benchmark)
        log.info("Added %s", folder)
    except UserError as error:
        log.warning("No entry for %s: %s", outcome.variant.name, error)


def _describe(outcome: Outcome, benchmark: Benchmark, request: Request) -> tuple[Description, list[Path]]:
    variant, record = outcome.variant, benchmark.record
    rule = outcome.runs[0].folder.read_record().settings["select"]
    if rule == "last" and outcome.tried > 1:
        rule = methods.find(variant.method).judged_by or record.metric
    known, files = describe_runs([job.folder.path for job in outcome.runs], record, chosen_by=rule)
    file = variant.method.endswith(".py") and str(Path(variant.method).resolve())  # Classes may share a name.
    asked = msgspec.json.encode([variant.name, file, record.name, request], order="sorted")
    known["settings"]["sweep"] = hashlib.sha256(asked).hexdigest()[:8]
    known["method"] = variant.name
    known["notes"] = f"The best on {record.selection_split} of {counted(outcome.tried, 'setting')}."
    known.setdefault("pretraining", "a local file" if known["settings"]["weights"] else "the submitter's own")
    known.setdefault("code", "the submitter's own")
    return Description(**known), files


def _is_own(folder: Path, description: Description) -> bool:
    """Whether the same request made this entry, with whatever code and data."""
    try:
        stored = from_json(read_limited(folder / "entry.json", 1 << 20), Description, folder)
    except UserError:
        return False
    if "sweep" in stored.settings:
        return stored.settings["sweep"] == description.settings["sweep"]
    # The first release's sweeps left no mark but their notes.
    alike = replace(stored, settings=description.settings | stored.settings, code=description.code)
    alike = replace(
        alike, bias_labels=description.bias_labels, validation_labels=description.validation_labels
    )
    return replace(alike, format_version=description.format_version) == description


def _agrees(folder: Path, description: Description, files: list[Path], benchmark: Benchmark) -> bool:
    """Its texts are left out, since a submitter may have added to them."""
    with suppress(UserError):
        entry = read_entry(folder, benchmark)
        runs = [match_predictions(file, ranking_split(benchmark)) for file in files]
        return entry.description.settings == description.settings and np.array_equal(entry.runs, runs)
    return False
