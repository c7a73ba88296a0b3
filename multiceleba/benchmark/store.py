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

from multiceleba._util import files
from multiceleba._util.errors import LaterVersionError, UserError
from multiceleba._util.files import PathLike, resolve_root
from multiceleba._util.names import OFFICIAL, file_safe
from multiceleba.benchmark.benchmark import Benchmark, fingerprint
from multiceleba.benchmark.record import FORMAT_VERSION, Record, preprocessing_of_version_1
from multiceleba.benchmark.splits import in_later_split

log = logging.getLogger(__name__)
_RECORD_KEY = b"multiceleba"


class NotThereError(UserError):
    """It is not built, or is damaged. Nothing is lost by building it."""


def path_of(name: str, root: PathLike | None) -> Path:
    return _folder(root) / f"{file_safe(name)}.parquet"


def built_names(root: PathLike | None) -> list[str]:
    return sorted(path.stem for path in _folder(root).glob("*.parquet"))


def save(benchmark: Benchmark, root: PathLike | None) -> Path:
    table = pa.Table.from_pandas(benchmark.table, preserve_index=False)
    buffer = pa.BufferOutputStream()
    record, home = benchmark.record, resolve_root(root)
    record = replace(record, format_version=max(record.format_version, FORMAT_VERSION))
    if record.images and Path(record.images.path).is_relative_to(home):  # So that a root can be moved.
        record = _with_images_at(record, Path(record.images.path).relative_to(home).as_posix())
    metadata = {b"checksum": files.BLANK_SEAL, _RECORD_KEY: msgspec.json.encode(record)}
    pq.write_table(table.replace_schema_metadata(metadata), buffer)
    path = path_of(benchmark.record.name, root)
    files.write_atomically(path, files.sealed(buffer.getvalue().to_pybytes()))
    return path


def load(name: str = OFFICIAL, root: PathLike | None = None) -> Benchmark:
    path = path_of(name, root)
    if not path.exists():
        others = built_names(root)
        raise NotThereError(
            f"No benchmark named {name!r} is built in {resolve_root(root)}. "
            + (f"Built there: {', '.join(others)}. " if others else "")
            + "Run `multiceleba build` (--labels-only is enough for scoring), or choose another root."
        )
    with _opened(path) as (record, file):
        benchmark = Benchmark(record, file.read().to_pandas())
        return benchmark if record.format_version > 1 else _checked_version_1(benchmark)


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
    data = path.read_bytes()
    try:
        with pq.ParquetFile(pa.BufferReader(data)) as file:
            metadata = file.schema_arrow.metadata or {}
            if b"checksum" in metadata and not files.has_whole_seal(data):
                raise ValueError("its checksum is wrong")
            record = files.from_versioned_json(
                metadata[_RECORD_KEY], Record, FORMAT_VERSION, path, _from_version_1
            )
            if record.format_version > 1 and b"checksum" not in metadata:
                raise ValueError("it has no checksum")
            if record.images:
                record = _with_images_at(record, str(path.parents[1] / record.images.path))
            yield record, file
    except LaterVersionError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise NotThereError(f"{path} is damaged, or not a benchmark. Build it again.") from error


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    recipe, bias_sets = fields.pop("recipe"), fields.pop("settings")
    data_set = fields["data_set"] or (OFFICIAL if "official_labels" in recipe else None)
    source = recipe.get("table") or recipe.get("source")
    return fields | {
        "bias_sets": bias_sets,
        "data_set": data_set,
        "preprocessing": preprocessing_of_version_1(fields["preprocessing"]),
        "provenance": recipe | {"source": source, "is_celeba": recipe.get("official_labels", False)},
        "pools_values": data_set is not None,
        # It sorted every table by name, which was another order for users' tables and Waterbirds'.
        "has_source_order": data_set not in (None, "waterbirds"),
    }


def _checked_version_1(benchmark: Benchmark) -> Benchmark:
    """It had no checksum, and let people recur in the splits of a user's table without a mark."""
    record, table = benchmark.record, benchmark.table
    labels = table[["split", "target", *(attribute.column for attribute in record.attributes)]].to_numpy()
    # The fingerprint covers 16 bits of each.
    if fingerprint(record, table) != record.fingerprint or (labels != labels.astype("i2")).any():
        raise ValueError("its fingerprint is wrong")
    if record.provenance.source and not record.data_set and "person" in table:
        record = replace(record, overlapping=bool(in_later_split(table["split"], table["person"]).any()))
    return Benchmark(record, table)


def _with_images_at(record: Record, path: str) -> Record:
    return replace(record, images=record.images and replace(record.images, path=path))


def _folder(root: PathLike | None) -> Path:
    return resolve_root(root) / "benchmarks"
