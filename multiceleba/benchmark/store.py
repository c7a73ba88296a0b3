"""The stored form: one Parquet file, with the record as JSON in its metadata."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from multiceleba.benchmark.record import FORMAT_VERSION, Record, preprocessing_of_version_1
from multiceleba.benchmark.table import Benchmark
from multiceleba.errors import UserError
from multiceleba.files import PathLike, from_versioned_json, resolve_root, write_atomically
from multiceleba.names import OFFICIAL, file_safe
from multiceleba.sources.images import PLACE_COLUMNS

log = logging.getLogger(__name__)
_RECORD_KEY = b"multiceleba"


def path_of(name: str, root: PathLike | None) -> Path:
    return _folder(root) / f"{file_safe(name)}.parquet"


def built_names(root: PathLike | None) -> list[str]:
    return sorted(path.stem for path in _folder(root).glob("*.parquet"))


def save(benchmark: Benchmark, root: PathLike | None) -> Path:
    table = pa.Table.from_pandas(benchmark.table, preserve_index=False)
    buffer = pa.BufferOutputStream()
    record, home = benchmark.record, resolve_root(root)
    if record.images and Path(record.images.path).is_relative_to(home):  # So that a root can be moved.
        record = _with_images_at(record, Path(record.images.path).relative_to(home).as_posix())
    pq.write_table(table.replace_schema_metadata({_RECORD_KEY: msgspec.json.encode(record)}), buffer)
    path = path_of(benchmark.record.name, root)
    write_atomically(path, buffer.getvalue().to_pybytes())
    return path


def in_place_of_earlier(benchmark: Benchmark, root: PathLike | None) -> Benchmark:
    """What to save over a benchmark of the same name. A labels-only build keeps an equal one's images."""
    record = benchmark.record
    for old in (old for old in records(root) if old.name == record.name):
        if record.generated and not old.generated:
            raise UserError(f"{old.name} is built from its release. Give the generated one a --name.")
        if old.fingerprint != record.fingerprint:
            log.warning(
                "This replaces %s, which had other images or labels (%.12s).", old.title, old.fingerprint
            )
        elif old.images and not record.images:
            places = load(old.name, root).table.filter(PLACE_COLUMNS)
            return Benchmark(
                replace(record, images=old.images, recipe=old.recipe), benchmark.table.join(places)
            )
    return benchmark


def load(name: str = OFFICIAL, root: PathLike | None = None) -> Benchmark:
    path = path_of(name, root)
    if not path.exists():
        others = built_names(root)
        raise UserError(
            f"No benchmark named {name!r} is built in {resolve_root(root)}. "
            + (f"Built there: {', '.join(others)}. " if others else "")
            + "Run `multiceleba build` (--labels-only is enough for scoring), or choose another root."
        )
    with _opened(path) as (record, file):
        return Benchmark(record, file.read().to_pandas())


def data_set_of(name: str, root: PathLike | None) -> str | None:
    """The published data set that a benchmark was built from, if it is built."""
    if not path_of(name, root).exists():
        return None
    with _opened(path_of(name, root)) as (record, _):
        return record.data_set


def records(root: PathLike | None) -> Iterator[Record]:
    """The records of all benchmarks in `root` that can be read."""
    for name in built_names(root):
        try:
            with _opened(path_of(name, root)) as (record, _):
                yield record
        except UserError as error:
            log.warning("%s", error)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Record, pq.ParquetFile]]:
    try:
        with pq.ParquetFile(path) as file:
            stored = (file.schema_arrow.metadata or {})[_RECORD_KEY]
            record = from_versioned_json(stored, Record, FORMAT_VERSION, path, _from_version_1)
            if record.images:
                record = _with_images_at(record, str(path.parents[1] / record.images.path))
            yield record, file
    except (pa.ArrowException, KeyError) as error:
        raise UserError(f"{path} is damaged, or not a benchmark. Build it again.") from error


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        "preprocessing": preprocessing_of_version_1(fields["preprocessing"]),
        "pools_values": fields["data_set"] is not None,
    }


def _with_images_at(record: Record, path: str) -> Record:
    return replace(record, images=record.images and replace(record.images, path=path))


def _folder(root: PathLike | None) -> Path:
    return resolve_root(root) / "benchmarks"
