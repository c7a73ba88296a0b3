"""The little that scoring needs to know of a folder that `multiceleba train` wrote."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba._util.files import from_json, read_limited, sha256_of
from multiceleba._util.names import OFFICIAL
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.record import Record
from multiceleba.predictions.files import MAX_BYTES


@dataclass(frozen=True)
class _Settings:
    benchmark: str
    biases: str | None


@dataclass(frozen=True)
class _Run:
    settings: _Settings
    fingerprint: str


def predictions_file(folder: Path, split: str) -> Path:
    return folder / f"predictions-{split}.csv"


def split_to_score(
    paths: Sequence[Path], name: str, benchmark: str | None, biases: str | None, root: Path | None
) -> Split:
    """Unless they are named, the benchmark and the biases are those of the runs among `paths`."""
    opened = benchmark_of(paths, benchmark, root)
    runs = {path: _read(path).settings for path in paths if path.is_dir()}
    for folder in runs:
        require_own_benchmark(folder, opened.record)
    theirs = {run.biases or None for run in runs.values()}
    return opened.split(name, theirs.pop() if biases is None and len(theirs) == 1 else biases)


def benchmark_of(paths: Sequence[Path], name: str | None, root: Path | None) -> Benchmark:
    """The one named, else that of the first run among `paths`, else MultiCelebA."""
    of_runs = (_read(path).settings.benchmark for path in paths if path.is_dir())
    return store.load(name or next(of_runs, OFFICIAL), root)


def predictions_in(folder: Path, split: Split) -> Path:
    """The split's file, if the run is for this benchmark and the file is as the run left it."""
    require_own_benchmark(folder, split.benchmark.record)
    file, checksums = predictions_file(folder, split.name), folder / "SHA256SUMS"
    if not (folder / "scores.json").exists():
        raise UserError(f"The run in {folder} has not finished. Run its `multiceleba train` again.")
    if not file.exists():
        raise UserError(
            f"{folder} has no {file.name}. Write one with `multiceleba predict --split {split.name}`."
        )
    # Version 1 has no checksums.
    if checksums.exists() and sha256_of(file).encode() not in read_limited(checksums, MAX_BYTES):
        raise UserError(f"{file} is not as its run left it. To score it as it is, name the file itself.")
    return file


def require_own_benchmark(folder: Path, record: Record, cure: str = "") -> None:
    if (run := _read(folder)).fingerprint != record.fingerprint:
        raise UserError(
            f"{folder} was trained on other images or labels ({run.settings.benchmark}, fingerprint "
            f"{run.fingerprint[:12]}) than those of {record.title} ({record.fingerprint[:12]}). "
            + (cure or "Choose its own --benchmark and --root, or apply it with `multiceleba predict`.")
        )


def _read(folder: Path) -> _Run:
    if not (path := folder / "config.json").is_file():
        raise UserError(f"{folder} is a folder, and no run: it has no config.json. Name a file in it.")
    return from_json(read_limited(path, MAX_BYTES), _Run, path)
