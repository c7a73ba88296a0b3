"""From the paths in a user's table to ids, and from those to the files that they mean."""

import os
import posixpath
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba.datasets.own.matching import match, why_none
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.images import PATH_COLUMN, FoundImages
from multiceleba.sources.tree import ARCHIVE_ENDINGS, Tree

_FILES_TRIED = 100
_ABSOLUTE = r"/|~/|[A-Za-z][\w+.-]*:/"  # also a drive's letter, or an address
_UNTIDY = r"//|(?:^|/)\.\.?(?:/|$)|/$"


@dataclass(frozen=True, eq=False)
class Paths:
    ids: pd.Series
    """They depend neither on where the images lie nor on how their files are named."""
    shared: str
    """What absolute paths, or those that lead up from their folder, have in front of their ids."""
    folder: Path
    """Where relative paths start from."""
    are_absolute: bool = False

    @classmethod
    def of(cls, written: pd.Series, folder: Path) -> Paths:
        paths, folder = written.str.replace("\\", "/", regex=False), folder.absolute()
        paths = paths.mask(untidy := paths.str.contains(_UNTIDY), paths[untidy].map(posixpath.normpath))
        is_absolute = paths.str.match(_ABSOLUTE)
        if not (is_absolute.any() or paths.str.startswith("../").any()):
            return cls(paths, "", folder)
        below = paths[~is_absolute].map(lambda path: posixpath.normpath(f"{folder.as_posix()}/{path}"))
        paths = paths.mask(~is_absolute, below)
        first, last = (path.split("/")[:-1] for path in (paths.min(), paths.max()))
        same = takewhile(lambda names: names[0] == names[1], zip(first, last, strict=False))
        shared = "".join(f"{name}/" for name, _ in same)
        return cls(paths.str.slice(len(shared)), shared, folder, bool(is_absolute.all()))

    def find(self, request: BuildRequest, root: Path) -> FoundImages:
        """Even a build without images looks at those at hand, since a leak would raise its scores too."""
        tried, are_needed = self.ids.head(_FILES_TRIED).tolist(), request.partial or not request.labels_only
        tree, is_in_place = self._place(tried, request, root)
        if not (are_needed or request.source or len(tree.images(tried).index)):
            return tree.images([])
        ids = self.ids.drop_duplicates().sort_values().tolist()  # A disk is quickest one folder at a time.
        if (is_in_place or not self.shared) and len((exact := tree.images(ids)).index) == len(ids):
            return exact
        paths = ids if is_in_place else [self.shared + image_id for image_id in ids]
        files = _beside(ids, tree) if is_in_place else sorted(tree.walk())
        try:
            if not (matches := match(paths, files, str(tree))):
                raise UserError(why_none(paths, files, str(tree)))
        except UserError:
            if are_needed:
                raise
            matches = {}
        found = tree.images(matches.values())
        id_of = {file: ids[row] for row, file in matches.items()}
        index = found.index.assign(**{PATH_COLUMN: found.index.index})
        return replace(found, index=index.set_axis([id_of[file] for file in index.index.tolist()]))

    def _place(self, tried: list[str], request: BuildRequest, root: Path) -> tuple[Tree, bool]:
        """Where to look, and whether that is the very folder that the ids were taken from."""
        own, tree = Path(self.shared).expanduser(), Tree(self.folder)
        if request.source or request.folder:
            tree = Tree.open(self.folder, root)
        if self.folder.name.lower().endswith(ARCHIVE_ENDINGS):
            while len(tree.children) == len(tree.folders()) == 1 and not tree.child(tried[0].split("/")[0]):
                tree /= tree.folders()[0]  # It wraps its files in a folder.
        elif self.shared and own.is_absolute() and any(_is_folder((own / path).parent) for path in tried):
            is_moved = request.source and not own.resolve().is_relative_to(self.folder.resolve())
            if not (self.are_absolute and is_moved and _holds_any(tree, tried)):
                return Tree(own), True
        return tree, False


def _is_folder(path: Path) -> bool:
    """Another machine's path may lead where this user must not look, and `Path.is_dir` would raise."""
    return os.path.isdir(path)  # noqa: PTH112


def _holds_any(tree: Tree, paths: list[str]) -> bool:
    names = {posixpath.basename(path).partition(".")[0] for path in paths}
    return any(posixpath.basename(file).partition(".")[0] in names for file in tree.walk())


def _beside(paths: list[str], tree: Tree) -> list[str]:
    """The files in the folders that the paths name. The tree may be a whole disk."""
    folders = {path[: path.rfind("/") + 1] for path in paths}
    return [
        folder + name
        for folder in sorted(folders)
        for name, is_folder in (tree / folder).children.items()
        if not is_folder
    ]
