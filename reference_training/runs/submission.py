"""Describing finished runs for the leaderboard."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from multiceleba._util.errors import UserError
from multiceleba._util.user_files import without_folder
from multiceleba.benchmark.record import Record
from reference_training.networks import hub
from reference_training.networks.factories import factory_of, public_name
from reference_training.networks.identity import LOCAL_NETWORK, WEIGHTS_FILE
from reference_training.runs.folder import RunFolder
from reference_training.runs.label_use import label_use, lineage
from reference_training.runs.record import AUGMENTATION, METHOD_FILE, PATCHES, RunRecord


def describe_runs(
    paths: Sequence[Path], benchmark: Record, chosen_by: str | None = None
) -> tuple[dict[str, Any], list[Path]]:
    """The fields of an entry's description that runs know, and their test predictions.

    `chosen_by` is the rule or metric by which a sweep chose their settings.
    """
    folders = [RunFolder(path) for path in paths]
    records = [folder.read_record() for folder in folders]
    first, settings = records[0], dict(records[0].settings)
    for folder, record in zip(folders, records, strict=True):
        if not (folder.scores.exists() if record.format_version == 1 else folder.is_finished()):
            raise UserError(f"The run in {folder.path} has not finished, or is damaged. Train it again.")
    recipe, used = _recipe(paths[0]), label_use(paths[0], benchmark.metric, chosen_by)
    for folder in folders:
        for depth, (ours, theirs) in enumerate(zip(recipe, _recipe(folder.path), strict=False)):
            if differences := ours.differences(theirs):
                runs = f"{'The runs behind ' * bool(depth)}{paths[0]} and {folder.path}"
                raise UserError(f"{runs} differ in more than the seed: {differences[0]}.")
        if label_use(folder.path, benchmark.metric, chosen_by) != used:
            raise UserError(
                f"{paths[0]} and {folder.path} differ in more than the seed: their use of labels."
            )
    del settings["seed"]
    if settings["weights"]:
        settings["weights"] = Path(settings["weights"]).name  # The rest of the path is private.
    factory = factory_of(settings["model"])
    settings["model"] = public_name(settings["model"], LOCAL_NETWORK in first.input_hashes)
    settings = {key: without_folder(v) if isinstance(v, str) else v for key, v in settings.items()}
    pretraining = (settings["pretrained"] and factory.pretraining) or "none"
    # Only the submitter knows where these weights come from.
    is_private = (
        settings["weights"]
        or factory.is_users
        or (settings["pretrained"] and LOCAL_NETWORK in first.input_hashes)
    )
    is_ours = not (factory.is_users or {METHOD_FILE, PATCHES, AUGMENTATION} & first.input_hashes.keys())
    rule = settings["select"]
    if labeller := settings.get("label_model"):
        settings["label_model"] = public_name(labeller, hub.is_local(labeller))
    releases = dict.fromkeys(versions["multiceleba"] for versions in (*first.begun_with, first.versions))
    described = {
        "method": first.method,
        **used,
        "backbone": settings["model"],
        "pretraining": None if is_private else pretraining.format(settings["model"]),
        "resolution": settings["resolution"] or benchmark.preprocessing.size,
        "selection": "last step" if rule == "last" else f"best {benchmark.selection_split} {rule}",
        "code": f"multiceleba {' then '.join(releases)}" if is_ours else None,
        "fingerprint": first.fingerprint,
        "seeds": tuple(record.settings["seed"] for record in records),
        "model_labels": first.model_labels and str(first.model_labels),
        "settings": {"preset": first.preset} | settings,
    }
    known = {name: value for name, value in described.items() if value is not None}
    return known, [folder.predictions("test") for folder in folders]


def _recipe(path: Path) -> list[RunRecord]:
    """What made a run, without any seed. An earlier run's record stands in for its weights file."""
    records = [replace(record, settings=record.settings | {"seed": None}) for _, record in lineage(path)]
    for record in records[:-1]:
        record.settings["weights"] = record.input_hashes[WEIGHTS_FILE] = "an earlier run's"
    return records
