"""Hashes of files that a run depends on: those that settings name, and the source of packages."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def texts_in(value: Any) -> Iterator[str]:
    """The strings in a setting, at any depth. Each may be a path."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


def named_digest(setting: Any) -> str | None:
    """A hash of the files and folders that it names. None if it names none."""
    paths = sorted(filter(os.path.exists, map(os.path.expanduser, texts_in(setting))))
    states = [_state(Path(path)) for path in paths]
    return hashlib.sha256(repr(states).encode()).hexdigest() if states else None


def source_digest(packages: Iterable[str]) -> str:
    """A hash of their Python files, wherever they lie."""
    files: dict[str, Path] = {}
    for spec in filter(None, map(find_spec, packages)):
        if spec.submodule_search_locations is None:
            files[spec.name] = Path(str(spec.origin))
        for top in map(Path, spec.submodule_search_locations or ()):
            files |= {path.relative_to(top.parent).as_posix(): path for path in top.rglob("[!.]*.py")}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        digest.update(name.encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def _state(path: Path) -> Any:
    """A file counts by its content. A folder may be huge, so its files count by size and time."""
    if path.is_file():
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()
    stats = {file.relative_to(path): file.stat() for file in path.rglob("[!.]*") if file.is_file()}
    return sorted((name.as_posix(), stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
