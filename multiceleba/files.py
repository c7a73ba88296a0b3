"""Where things are stored, and writing them so that an interruption loses nothing."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs

from multiceleba.errors import UserError, unknown_name

PathLike = str | os.PathLike[str]
T = TypeVar("T")


def resolve_root(root: PathLike | None) -> Path:
    chosen = root or os.environ.get("MULTICELEBA_HOME") or platformdirs.user_cache_path("multiceleba")
    return Path(chosen).expanduser().absolute()


def existing(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    return path


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the whole new one, even if the writer is killed or the disk fills."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file.")
    draft = _draft(path)
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which gets its name only once it is whole. Nothing is ever overwritten."""
    if path.exists() and (not path.is_dir() or any(path.iterdir()) or path.samefile(".")):
        raise UserError(f"{path} exists already. Name a new folder.")
    draft = _draft(path.absolute())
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
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def to_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=os.fspath)) + b"\n"


def from_versioned_json(data: bytes | str, schema: type[T], newest: int, origin: PathLike) -> T:
    """Parse a stored record, refusing one whose `format_version` is later than `newest`."""
    try:
        fields = msgspec.json.decode(data, type=dict)
        version = msgspec.convert(fields.get("format_version", newest), int)
        if version > newest:
            raise UserError(
                f"{origin} has format version {version}, and this multiceleba reads up to {newest}. "
                "Upgrade multiceleba."
            )
        if unknown := sorted(fields.keys() - schema.__annotations__.keys()):
            raise unknown_name(f"field of {origin}", unknown[0], schema.__annotations__)
        return msgspec.convert(fields, schema)
    except msgspec.DecodeError as error:
        raise UserError(f"{origin} is not valid: {error}") from error
