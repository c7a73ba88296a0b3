"""Where features are kept, and what they take on disk. This module does not import torch."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from multiceleba._util.files import PathLike, default_root, resolve_root


class Kept(NamedTuple):
    folder: Path
    size: int
    """In bytes."""


def features_folder(root: PathLike | None) -> Path:
    return resolve_root(root) / "features"


def writable(folder: Path) -> Path:
    """A backbone's folder or, where the root is read-only, its like under the user's own default root."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    return folder if os.access(nearest, os.W_OK) else features_folder(default_root()) / folder.name


def kept_features(root: PathLike | None) -> Iterator[Kept]:
    for folder in sorted(features_folder(root).glob("[!.]*/")):
        size = 0
        for file in folder.glob("*"):
            with suppress(FileNotFoundError):  # A running job has just renamed it.
                size += file.stat().st_size
        yield Kept(folder, size)
