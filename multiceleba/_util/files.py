"""Where things are stored, reading within limits, and writing so that an interruption loses nothing."""

import glob
import gzip
import hashlib
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import platformdirs

from multiceleba._util.errors import LaterVersionError, UserError, unknown_name

PathLike = str | os.PathLike[str]
BLANK_SEAL = "multiceleba-crc32-00000000"
"""Put this in a file's metadata, and `sealed` turns it into the whole file's checksum."""
_SEAL = re.compile(rb"multiceleba-crc32-([0-9a-f]{8})")
_ABANDONED_SECONDS = 3600


def default_root() -> Path:
    return platformdirs.user_cache_path("multiceleba")


def resolve_root(root: PathLike | None) -> Path:
    chosen = root or os.environ.get("MULTICELEBA_HOME") or default_root()
    return Path(chosen).expanduser().absolute()


def existing(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    return path


def check_size(size: int, limit: int, origin: object) -> None:
    if size > limit:
        raise UserError(f"{origin} is over the limit of {limit >> 20:,} MB, unpacked.")


def read_limited(path: Path, limit: int) -> bytes:
    """A file's bytes, unpacked if it ends in .gz. It stops reading at the limit."""
    check_size(existing(path).stat().st_size, limit, path)
    with path.open("rb") as file:
        return unpacked(file, limit, path)


def unpacked(file: BinaryIO, limit: int, origin: PathLike) -> bytes:
    try:
        data = (gzip.GzipFile(fileobj=file) if str(origin).lower().endswith(".gz") else file).read(limit + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{origin} cannot be read as a .gz file: {error}") from error
    check_size(len(data), limit, origin)
    return data


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def is_web_page(start: bytes) -> bool:
    return re.match(rb"\W*<(!doctype html|html|head|\?xml)", start[:1000], re.IGNORECASE) is not None


def write_atomically(path: Path, data: bytes) -> None:
    with new_file(path) as file:
        file.write(data)


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, even if the writer is killed or the disk fills."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file.")
    draft = _draft(path)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # The draft's name means nothing to users.
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # On a read-only disk this would hide the first error.
            draft.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which gets its name only once it is whole. Nothing is ever overwritten."""
    if path.exists() and (not path.is_dir() or any(path.iterdir()) or path.samefile(".")):
        raise UserError(f"{path} exists already. Name a new folder.")
    path = path.resolve()  # It may be a link to an empty folder on another disk.
    draft = _draft(path)
    draft.mkdir()
    try:
        yield draft
        if path.exists():
            path.rmdir()
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in path.parent.glob(f".{glob.escape(path.name)}.????????.tmp"):  # A killed writer's.
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > _ABANDONED_SECONDS:
                (shutil.rmtree if old.is_dir() else os.unlink)(old)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def to_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=os.fspath)) + b"\n"


def sealed(data: bytes) -> bytes:
    """The checksum covers headers too, and leaves a file that other tools still read."""
    return data.replace(BLANK_SEAL.encode(), b"multiceleba-crc32-%08x" % zlib.crc32(data), 1)


def has_whole_seal(data: bytes) -> bool:
    if (seal := _SEAL.search(data)) is None:
        return False
    view = memoryview(data)
    before = zlib.crc32(b"0" * 8, zlib.crc32(view[: seal.start(1)]))
    return zlib.crc32(view[seal.end(1) :], before) == int(seal[1], 16)


def from_json[T](data: bytes | str, schema: type[T], origin: object) -> T:
    try:
        return msgspec.json.decode(data, type=schema)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{origin} is not valid: {error}") from error
    except RecursionError:
        raise UserError(f"{origin} is not valid: it is nested too deeply.") from None


def from_versioned_json[T](
    data: bytes | str,
    schema: type[T],
    newest: int,
    origin: PathLike,
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> T:
    """Parse a stored record. `migrate` updates an earlier version's fields, and a later one is refused."""
    fields = from_json(data, dict, origin)
    try:
        version = msgspec.convert(fields.get("format_version", newest), int)
        if version > newest:
            raise LaterVersionError(
                f"{origin} has format version {version}, and this multiceleba reads up to {newest}. "
                "Upgrade multiceleba."
            )
        fields = migrate(fields) if version < newest else fields
        if unknown := sorted(fields.keys() - schema.__annotations__.keys()):
            raise unknown_name(f"field of {origin}", unknown[0], schema.__annotations__)
        return msgspec.convert(fields, schema)
    except (msgspec.ValidationError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{origin} is not valid: {error}") from error
