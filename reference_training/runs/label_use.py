"""Which bias labels had an effect on a run, in itself or through the runs whose weights it started from."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from multiceleba._util.names import listed
from reference_training.config.schema import MODEL_FILE
from reference_training.engine.rules import RULES
from reference_training.runs.folder import RunFolder
from reference_training.runs.record import RunRecord

_OF_A_SWEEP = re.compile(r".+-[0-9a-f]{12}-seed\d+")


def label_use(folder: Path, metric: str, chosen_by: str | None) -> dict[str, Any]:
    """As fields of an entry. `bias_labels` is left to the submitter if an earlier run's weights are gone."""
    runs = list(_lineage(folder))
    own, oldest = runs[0][1], runs[-1][1]
    rules = [record.settings["select"] for _, record in runs]
    rules += [chosen_by] if chosen_by else []
    # A sweep cannot choose by `last`, and its runs do not say what it took instead.
    for path, record in runs[1:] if chosen_by else runs:
        if record.settings["select"] == "last" and _OF_A_SWEEP.fullmatch(path.name):
            rules.append(metric)
    names: list[str] = []
    had_validation = any(rule not in RULES or RULES[rule].reads_bias_labels for rule in rules)
    for _, record in runs:
        sources = record.model_labels.known if record.model_labels else {"train": 1}
        if record.uses_bias_labels and "train" in sources:
            # Another benchmark's biases may have no name in this one.
            names += listed((record if record.fingerprint == own.fingerprint else own).settings["biases"])
        had_validation |= record.trains_on_validation or "val" in sources
    is_lost = (weights := _run_weights(oldest)) is not None and not weights.exists()
    return {
        "bias_labels": None if is_lost and not names else tuple(dict.fromkeys(names)),
        "validation_labels": had_validation or is_lost,
        "trains_on_validation": any(record.trains_on_validation for _, record in runs),
    }


def _lineage(folder: Path) -> Iterator[tuple[Path, RunRecord]]:
    seen = set()
    while (folder := folder.resolve()) not in seen:
        seen.add(folder)
        yield folder, (record := RunFolder(folder).read_record())
        if (weights := _run_weights(record)) and RunFolder(weights.parent).predictions("val").exists():
            folder = weights.parent


def _run_weights(record: RunRecord) -> Path | None:
    path = Path(record.settings["weights"] or "")
    return path if path.name == MODEL_FILE else None
