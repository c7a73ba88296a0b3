"""Which bias labels had an effect on a run, in itself or through the runs whose weights it started from."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from multiceleba._util.files import sha256_of
from multiceleba._util.names import listed
from reference_training.config.schema import MODEL_FILE
from reference_training.engine.rules import RULES
from reference_training.networks.classifier import described_model
from reference_training.networks.identity import WEIGHTS_FILE
from reference_training.runs.folder import RunFolder
from reference_training.runs.record import RunRecord

_OF_A_SWEEP = re.compile(r".+-[0-9a-f]{12}-seed\d+")


def label_use(folder: Path, metric: str, chosen_by: str | None) -> dict[str, Any]:
    """As fields of an entry. `bias_labels` is left to the submitter if an earlier run cannot be found."""
    runs = list(lineage(folder))
    own, oldest = runs[0][1], runs[-1][1]
    names: list[str] = []
    had_validation = False
    for path, record in runs:
        was_searched = bool(_OF_A_SWEEP.fullmatch(path.name))
        if chosen_by and record is own:
            was_searched = chosen_by != "last"
        had_validation |= _was_chosen_by_labels(path, record, was_searched, metric)
        sources = record.model_labels.known if record.model_labels else {"train": 1}
        if record.uses_bias_labels and "train" in sources:
            # Another benchmark's biases may have no name in this one.
            names += listed((record if record.fingerprint == own.fingerprint else own).settings["biases"])
        had_validation |= record.trains_on_validation or "val" in sources
    is_lost = _began_as_another_run(oldest)
    return {
        "bias_labels": None if is_lost and not names else tuple(dict.fromkeys(names)),
        "validation_labels": had_validation or is_lost,
        "trains_on_validation": any(record.trains_on_validation for _, record in runs),
    }


def _was_chosen_by_labels(folder: Path, record: RunRecord, was_searched: bool, metric: str) -> bool:
    if said := RunFolder(folder).read_scores().get("standing" if was_searched else "selection"):
        return said["reads_bias_labels"]
    # The first release's runs do not say. Its sweeps chose among last steps by a metric.
    rule = metric if was_searched and record.settings["select"] == "last" else record.settings["select"]
    return rule not in RULES or RULES[rule].reads_bias_labels


def lineage(folder: Path) -> Iterator[tuple[Path, RunRecord]]:
    """The run, the one whose weights it started from, and so on, as far as they are found unchanged."""
    seen = set()
    while (folder := folder.resolve()) not in seen:
        seen.add(folder)
        yield folder, (record := RunFolder(folder).read_record())
        weights = _unchanged_weights(record)
        if weights and weights.name == MODEL_FILE and RunFolder(weights.parent).scores.exists():
            folder = weights.parent


def _began_as_another_run(record: RunRecord) -> bool:
    """Its weights file is a snapshot or a copy of a run's, or had such a name before it went or changed."""
    if weights := _unchanged_weights(record):
        return described_model(weights) is not None
    return Path(record.settings["weights"] or "").name == MODEL_FILE


def _unchanged_weights(record: RunRecord) -> Path | None:
    """Another run may have taken the folder since."""
    path = Path(record.settings["weights"] or "")
    return path if path.is_file() and sha256_of(path) == record.input_hashes.get(WEIGHTS_FILE) else None
