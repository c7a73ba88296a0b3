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
from reference_training.runs.submission import describe_runs
from reference_training.sweeps.search import Search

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


def enter(search: Search, entries: Path, request: Request) -> None:
    benchmark, (description, files) = search.benchmark, _describe(search, request)
    name = f"{search.variant.name}-{request.preset}"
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
        log.warning("No entry for %s: %s", search.variant.name, error)


def _describe(search: Search, request: Request) -> tuple[Description, list[Path]]:
    variant, record = search.variant, search.benchmark.record
    tried, select = search.finished_trials, search.runs[0].folder.read_record().settings["select"]
    rule = tried[0].standing.rule if len(tried) > 1 else select
    known, files = describe_runs([job.folder.path for job in search.runs], record, chosen_by=rule)
    file = variant.method.endswith(".py") and str(Path(variant.method).resolve())  # Classes may share a name.
    asked = msgspec.json.encode([variant.name, file, record.name, request], order="sorted")
    known["settings"]["sweep"] = hashlib.sha256(asked).hexdigest()[:8]
    known["method"] = variant.name
    if rule != select:
        known["selection"] += f"; settings by {record.selection_split} {rule}"
    known["notes"] = f"The best on {record.selection_split} of {counted(len(tried), 'setting')}."
    known.setdefault("pretraining", "a local file" if known["settings"]["weights"] else "the submitter's own")
    known.setdefault("bias_labels", record.ranking_biases)  # Nothing shows what its first weights had.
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
    revised = ("code", "bias_labels", "validation_labels", "selection", "format_version")
    alike = replace(stored, **{name: getattr(description, name) for name in revised})
    return replace(alike, settings=description.settings | stored.settings) == description


def _agrees(folder: Path, description: Description, files: list[Path], benchmark: Benchmark) -> bool:
    """Its texts are left out, since a submitter may have added to them."""
    with suppress(UserError):
        entry = read_entry(folder, benchmark)
        runs = [match_predictions(file, ranking_split(benchmark)) for file in files]
        return entry.description.settings == description.settings and np.array_equal(entry.runs, runs)
    return False
