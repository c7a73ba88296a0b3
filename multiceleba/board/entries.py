"""Leaderboard entries: a description and predictions. They hold no scores, so none is taken on trust."""

import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from multiceleba._util.delimited import decode_text
from multiceleba._util.errors import UserError, counted
from multiceleba._util.files import from_versioned_json, new_folder, to_json
from multiceleba._util.names import fold
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.record import Record, find_attributes
from multiceleba.predictions.matching import match_predictions
from multiceleba.predictions.writing import predictions_csv

FORMAT_VERSION = 2
MIN_SEEDS, MAX_SEEDS = 3, 30
_MAX_DESCRIPTION_BYTES = 1 << 16
_DESCRIPTION_FILE = "entry.json"

_Text = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


@dataclass(frozen=True)
class Description:
    """`entry.json`: what the method is, and what it used."""

    method: _Text
    bias_labels: tuple[_Text, ...]
    """The biases whose training labels it used."""
    backbone: _Text
    pretraining: _Text
    resolution: Annotated[int, msgspec.Meta(ge=1)]
    selection: _Text
    """How its settings and its checkpoint were chosen."""
    code: _Text
    fingerprint: str
    seeds: tuple[int, ...]
    trains_on_validation: bool = False
    validation_labels: bool | None = None
    """Whether validation's bias labels helped to fit it, or to choose it. Version 1 does not say."""
    model_labels: Annotated[str, msgspec.Meta(max_length=400)] = ""
    """If a model filled in unknown bias labels: how many, from which labels, and by which features."""
    notes: Annotated[str, msgspec.Meta(max_length=2000)] = ""
    settings: dict[str, Any] = field(default_factory=dict)
    scored_with: tuple[str, ...] | None = None
    """The biases that ranked the benchmark when it was entered. Version 1 does not say."""
    format_version: int = FORMAT_VERSION

    def uses(self, backbone: str, pretraining: str) -> bool:
        ours = re.sub("1k(v1)?$", "", fold(self.pretraining))
        return (fold(self.backbone), ours) == (fold(backbone), fold(pretraining))

    def is_scored_as(self, benchmark: Record) -> bool:
        return self.scored_with is None or set(self.scored_with) == set(benchmark.ranking_biases)


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    description: Description
    runs: list[np.ndarray]
    is_shipped: bool = False

    @property
    def title(self) -> str:
        return f"shipped {self.name}" if self.is_shipped else self.name


def ranking_split(benchmark: Benchmark) -> Split:
    return benchmark.split("test", benchmark.record.ranking_biases)


def write_entry(folder: Path, description: Description, files: Sequence[Path], benchmark: Benchmark) -> Entry:
    """Check a submission, then store it with each seed's predictions in one standard form."""
    description = replace(description, scored_with=benchmark.record.ranking_biases)
    described = from_versioned_json(to_json(description), Description, FORMAT_VERSION, "The description")
    entry = _checked(folder.name, described, files, benchmark)
    with new_folder(folder) as draft:
        (draft / _DESCRIPTION_FILE).write_bytes(to_json(description))
        for seed, classes in zip(description.seeds, entry.runs, strict=True):
            data = predictions_csv(ranking_split(benchmark), classes)
            _predictions_path(draft, seed).write_bytes(gzip.compress(data, mtime=0))
    return entry


def is_entry(folder: Path) -> bool:
    return (folder / _DESCRIPTION_FILE).is_file()


def read_description(folder: Path) -> Description:
    path = folder / _DESCRIPTION_FILE
    if not path.is_file() or path.stat().st_size > _MAX_DESCRIPTION_BYTES:
        raise UserError(f"It needs an {_DESCRIPTION_FILE} of at most {_MAX_DESCRIPTION_BYTES >> 10} kB.")
    text = decode_text(path.read_bytes(), _DESCRIPTION_FILE)
    return from_versioned_json(text, Description, FORMAT_VERSION, _DESCRIPTION_FILE)


def read_entry(folder: Path, benchmark: Benchmark) -> Entry:
    description = read_description(folder)
    files = [_predictions_path(folder, seed) for seed in description.seeds]
    return _checked(folder.name, description, files, benchmark)


def _predictions_path(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.csv.gz"


def _checked(name: str, description: Description, files: Sequence[Path], benchmark: Benchmark) -> Entry:
    seeds, record = description.seeds, benchmark.record
    if description.fingerprint != record.fingerprint:
        raise UserError(
            f"Its fingerprint is {description.fingerprint[:12]}, and that of {record.title} is "
            f"{record.fingerprint[:12]}: it was made on other images or labels."
        )
    if not description.is_scored_as(record):
        raise UserError(
            f"It was entered for the biases {','.join(description.scored_with or ())}, and {record.title} "
            f"is built with {','.join(record.ranking_biases)}."
        )
    if description.bias_labels:
        find_attributes(record.attributes, description.bias_labels)  # A typo would change its track.
    if description.trains_on_validation and record.selects_on_test:
        raise UserError(f"It trains on the validation split, which in {record.name} is the test split.")
    if len(seeds) != len(files):
        raise UserError(f"It has {counted(len(seeds), 'seed')} for {counted(len(files), 'file')}.")
    if not MIN_SEEDS <= len(seeds) <= MAX_SEEDS:
        raise UserError(f"An entry needs {MIN_SEEDS} to {MAX_SEEDS} seeds, not {len(seeds)}.")
    if len(set(seeds)) < len(seeds):
        raise UserError(f"Its seeds repeat: {', '.join(map(str, seeds))}.")
    split = ranking_split(benchmark)
    runs = dict(zip(seeds, (match_predictions(file, split) for file in files), strict=True))
    for first, second in combinations(seeds, 2):
        if np.array_equal(runs[first], runs[second]):
            raise UserError(
                f"Seeds {first} and {second} have the same predictions, so one repeats the other."
            )
    for seed, classes in runs.items():
        if label := _copied_label(classes, split):
            raise UserError(
                f"The predictions of seed {seed} are the label column {label}, not a model's output."
            )
    return Entry(name, description, list(runs.values()))


def _copied_label(classes: np.ndarray, split: Split) -> str | None:
    record = split.benchmark.record
    columns = {record.target.title: "target"} | {a.title: a.column for a in record.attributes}
    for title, column in columns.items():
        labels = split.rows[column].to_numpy()
        if np.array_equal(classes, labels) or np.array_equal(classes, 1 - labels):
            return title
    return None
