"""Describing finished runs for the leaderboard."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from multiceleba._util.errors import UserError
from multiceleba.benchmark.record import Record
from reference_training.networks.factories import factory_of
from reference_training.runs.folder import RunFolder
from reference_training.runs.record import METHOD_FILE


def describe_runs(paths: Sequence[Path], benchmark: Record) -> tuple[dict[str, Any], list[Path]]:
    """The fields of an entry's description that runs know, and their test predictions."""
    folders = [RunFolder(path) for path in paths]
    records = [folder.read_record() for folder in folders]
    first, settings = records[0], dict(records[0].settings)
    for folder, record in zip(folders, records, strict=True):
        if not (folder.scores.exists() if record.format_version == 1 else folder.is_finished()):
            raise UserError(f"The run in {folder.path} has not finished, or is damaged. Train it again.")
        reseeded = replace(record, settings=record.settings | {"seed": settings["seed"]})
        if differences := first.differences(reseeded):
            raise UserError(f"{paths[0]} and {folder.path} differ in more than the seed: {differences[0]}.")
    del settings["seed"]
    if settings["weights"]:
        settings["weights"] = Path(settings["weights"]).name  # The rest is private, and its origin unknown.
    pretraining = (settings["pretrained"] and factory_of(settings["model"]).pretraining) or "none"
    rule = settings["select"]
    releases = dict.fromkeys(versions["multiceleba"] for versions in (*first.begun_with, first.versions))
    described = {
        "method": first.method,
        "bias_labels": tuple(settings["biases"].split(","))
        if first.uses_bias_labels or first.trains_on_validation
        else (),
        "backbone": settings["model"],
        "pretraining": None if settings["weights"] else pretraining.format(settings["model"]),
        "resolution": settings["resolution"] or benchmark.preprocessing.size,
        "selection": "last step" if rule == "last" else f"best {benchmark.selection_split} {rule}",
        "code": None if METHOD_FILE in first.input_hashes else f"multiceleba {' then '.join(releases)}",
        "fingerprint": first.fingerprint,
        "seeds": tuple(record.settings["seed"] for record in records),
        "trains_on_validation": first.trains_on_validation,
        "settings": {"preset": first.preset} | settings,
    }
    known = {name: value for name, value in described.items() if value is not None}
    return known, [folder.predictions("test") for folder in folders]
