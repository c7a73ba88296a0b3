"""A user's copy of a data set as a tree of files, whether it is a folder, a zip or a tar."""

import io
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from multiceleba._util.delimited import read_table
from multiceleba._util.errors import UserError
from multiceleba._util.files import existing, read_limited, unpacked
from multiceleba._util.names import fold
from multiceleba.sources.archives import MAX_LIST_BYTES, extract, tar_as_zip, zip_members
from multiceleba.sources.images import FoundImages, index_folder, index_zip

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
ARCHIVE_ENDINGS = (".zip", *_TAR_ENDINGS)
_DEPTH = 8  # kagglehub's cache is the deepest layout.

Fits = Callable[["Tree"], object]
"""Tells a data set from others whose folders have the same names."""


@dataclass(frozen=True)
class _Listing:
    members: dict[str, zipfile.ZipInfo]
    children: dict[str, dict[str, bool]]
    """For each folder, whether each thing in it is a folder."""


@dataclass(frozen=True)
class Tree:
    """One folder of a copy. Paths below it use slashes. Hidden files are left out."""

    path: Path
    """The folder itself, or the zip that it is in."""
    _listing: _Listing | None = None
    _inside: str = ""

    @classmethod
    def open(cls, path: Path, root: Path) -> Tree:
        """A tar is copied into a zip under `root`. Any file but an archive stands for its folder."""
        path = existing(path).absolute()
        if path.is_file() and path.name.lower().endswith(_TAR_ENDINGS):
            path = tar_as_zip(path, root / "downloads")
        if path.suffix.lower() in (".7z", ".rar", ".zst"):
            raise UserError(f"{path} is neither a zip nor a tar. Unpack it.")
        if path.is_file() and path.suffix.lower() == ".zip":
            return cls(path, _list_zip(path))
        return cls(path if path.is_dir() else path.parent)

    def __str__(self) -> str:
        return str(self.path / self._inside)

    @property
    def name(self) -> str:
        return (self.path / self._inside).name

    def __truediv__(self, name: str) -> Tree:
        return replace(self, _inside=f"{self._inside}{name}/") if self._listing else Tree(self.path / name)

    def opened(self, name: str, root: Path) -> Tree:
        """A folder or an archive in this folder."""
        if self.children[name]:
            return self / name
        if self._listing is not None:
            raise UserError(f"{self.path} holds {name}, another archive. Unpack the outer one.")
        return Tree.open(self.path / name, root)

    def folders(self) -> list[str]:
        return sorted(name for name, is_folder in self.children.items() if is_folder)

    def child(self, name: str) -> str | None:
        """How something in this folder is spelt here. It may be gzipped."""
        return name if name in self.children else self._spellings.get(_loosely(name))

    def folders_with(self, *names: str, fits: Fits = lambda _: True) -> list[Tree]:
        """The shallowest folders, from this one down, that hold all of `names` and pass `fits`."""
        level = [self]
        for _ in range(_DEPTH):
            if found := [tree for tree in level if all(map(tree.child, names)) and fits(tree)]:
                return found
            level = [tree / name for tree in level for name in tree.folders()]
        return []

    def find(self, *names: str, called: str, fits: Fits = lambda _: True) -> Tree:
        """The one such folder. Among several, the one `called` so."""
        found = self.folders_with(*names, fits=fits)
        likely = [tree for tree in found if fold(called) in fold(tree.name)] or found
        if len(likely) > 1:
            raise UserError(f"Both {likely[0]} and {likely[1]} could be {called}. Pass one as --source.")
        if not likely:
            raise UserError(
                f"Found no folder with {' and '.join(names)} in {self} that is a whole copy of {called}."
            )
        return likely[0]

    def below(self, name: str) -> Tree:
        """A folder in this one, in any letter case. If there is none, it is empty."""
        return self / (self.child(name) or name)

    def files(self, folder: str, *endings: str) -> list[str]:
        """The files at any depth in a folder below this one, which must exist."""
        tree, prefix = self, ""
        for part in folder.split("/"):
            if (spelt := tree.child(part)) is None:
                raise UserError(f"{tree} has no folder {part}.")
            tree, prefix = tree / spelt, f"{prefix}{spelt}/"
        return sorted(prefix + name for name in tree.walk() if name.lower().endswith(endings))

    def read(self, name: str) -> bytes:
        """A label file in this folder, unpacked."""
        name = self.child(name) or name
        if self._listing is None:
            return read_limited(self.path / name, MAX_LIST_BYTES)
        data = extract(self.path, self._listing.members[self._inside + name])
        return unpacked(io.BytesIO(data), MAX_LIST_BYTES, name)

    def table(self, name: str, *columns: str) -> pd.DataFrame:
        """Some columns of a table in this folder, as text. The first holds paths."""
        origin, spellings = f"{name} in {self}", {fold(column): column for column in columns}
        table = read_table(self.read(name), origin, spellings.__contains__)
        table = table.rename(columns=lambda column: spellings.get(fold(column), column))
        if wrong := [column for column in columns if list(table.columns).count(column) != 1]:
            raise UserError(f"{origin} needs one column named {wrong[0]}.")
        table = table[list(columns)].fillna("").apply(lambda column: column.str.strip())
        paths = table[columns[0]].str.replace("\\", "/")
        if len(wrong_paths := paths[paths.str.contains(r"^$|^/|:|(?:^|/)\.\./")]):
            row, text = wrong_paths.index[0], wrong_paths.iloc[0]
            raise UserError(f"Data row {row + 1} of {origin} has {text!r}, not a path below that folder.")
        return table.assign(**{columns[0]: paths})

    def images(self, ids: Iterable[str]) -> FoundImages:
        """Those of `ids`, which are paths below this folder, that exist."""
        if self._listing is None:
            return index_folder(self.path, ids)
        members = self._listing.members
        return index_zip(self.path, {i: member for i in ids if (member := members.get(self._inside + i))})

    @cached_property
    def children(self) -> dict[str, bool]:
        """Whether each thing in this folder is a folder, by name."""
        if self._listing is not None:
            found = self._listing.children.get(self._inside, {})
        elif self.path.is_dir() and os.access(self.path, os.R_OK):
            with os.scandir(self.path) as entries:
                found = {entry.name: entry.is_dir() for entry in entries}
        else:
            found = {}
        return {name: found[name] for name in found if not name.startswith((".", "__MACOSX"))}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {_loosely(name): name for name in sorted(self.children, reverse=True)}

    def walk(self, _above: tuple[Path, ...] = ()) -> Iterator[str]:
        """The files at any depth. A link back to a folder above is not followed."""
        if self._listing is None:
            if (real := self.path.resolve()) in _above:
                return
            _above = (*_above, real, *real.parents)
        for name, is_folder in self.children.items():
            yield from (f"{name}/{below}" for below in (self / name).walk(_above)) if is_folder else [name]


def _loosely(name: str) -> str:
    """Kaggle spells `images-idx3` as `images.idx3`. Dots in numbers do count: 0.5pct is not 05pct."""
    return name.lower().removesuffix(".gz").replace(".idx", "-idx")


def _list_zip(path: Path) -> _Listing:
    members = zip_members(path)
    children: dict[str, dict[str, bool]] = defaultdict(dict)
    for name in members:
        is_folder = False
        while name:  # Up to the first folder that is known already.
            folder, slash, last = name.rpartition("/")
            is_known = folder + slash in children
            children[folder + slash][last] = is_folder
            name, is_folder = "" if is_known else folder, True
    return _Listing(members, children)
