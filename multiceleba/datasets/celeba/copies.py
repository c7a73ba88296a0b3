"""Finding the lists and the images in a copy of CelebA, whatever its layout."""

import logging
import re
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba.benchmark import store
from multiceleba.datasets.celeba.pictures import Pictures
from multiceleba.datasets.celeba.shards import Shards
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.tree import ARCHIVE_ENDINGS, Tree
lazy from multiceleba.datasets.celeba import download

log = logging.getLogger(__name__)

ATTRIBUTE_LIST, SPLIT_LIST = "list_attr_celeba", "list_eval_partition"
IMAGE_FOLDER = "img_align_celeba"
IMAGE_COUNT = 202_599
IMAGE_SIZE = (178, 218)
_IMAGE_PARTS = (IMAGE_FOLDER, f"{IMAGE_FOLDER}_png", "img")
_IMAGE_NAMES = {ending: re.compile(rf"\d{{6}}\{ending}") for ending in (".jpg", ".jpeg", ".png")}
_ARCHIVES = [stem + end for stem in (IMAGE_FOLDER, "celeba", "archive") for end in ARCHIVE_ENDINGS]
_UNUSABLE = {
    "img_celeba": "img_celeba will not do: its photos are neither aligned nor cropped.",
    ".7z": "A 7z archive must be unpacked first.",
}


class Copy:
    """Given by its folder, a folder above it, an archive of it, or any part of it."""

    def __init__(self, path: Path, root: Path) -> None:
        self._root, top = root, Tree.open(path, root)
        found = _folders_with_lists(top)
        if not found and (
            _ending(top) or path.name.lower().partition(".")[0] in (*_IMAGE_PARTS, "anno", "eval")
        ):
            top = Tree(next(up for up in path.absolute().parents if up.name.lower() not in _IMAGE_PARTS))
            found = _folders_with_lists(top)
        archives = (folder.opened(name, root) for folder, name in ([] if found else _holders(top)))
        self._top, self.path = top, top.path
        self._tree = next(chain(found, *map(_folders_with_lists, archives)), top)

    def __str__(self) -> str:
        return str(self.path)

    def file(self, stem: str) -> tuple[Tree, str] | None:
        """The folder and the name of a list."""
        top = self._tree
        folders = [top, *(top / name for name in top.folders() if not name.lower().startswith("img"))]
        return next(filter(None, (_list_in(folder, stem) for folder in folders)), None)

    @cached_property
    def shards(self) -> Shards | None:
        return Shards.below(self._top, self._root)

    @cached_property
    def pictures(self) -> Pictures:
        """JPEGs before PNGs, and then the fullest folder: a half-unpacked one often lies beside its zip."""
        problems: list[str] = []
        usual = self._image_folders(_holders(self._tree, IMAGE_FOLDER), problems)
        # Under another name, or beside the folder of the lists.
        others = (tree.folders_with(fits=_ending) for tree in (self._tree, self._top))
        zips = [(self._tree, name) for name in self._tree.children if name.lower().endswith(".zip")]
        if found := usual or next(filter(None, others), []) or self._image_folders(zips, problems):
            folder = max(found, key=lambda folder: (_ending(folder) != ".png", len(folder.children)))
            return Pictures(str(folder), folder.children, _ending(folder), folder.images)
        if not problems and self.shards:
            return self.shards.pictures()
        reason = next(
            iter(problems), f"Found no {IMAGE_FOLDER} in {self}, nor other images named like 000001.jpg."
        )
        seen = " ".join([*self._tree.children, *self._tree.below("img").children]).lower()
        notes = [note for name, note in _UNUSABLE.items() if name in seen]
        cure = "Add CelebA's aligned images, or to score only, pass --labels-only."
        raise UserError(" ".join([reason, *notes, cure]))

    def _image_folders(self, holders: list[tuple[Tree, str]], problems: list[str]) -> list[Tree]:
        found = []
        for folder, name in holders:
            try:
                found += folder.opened(name, self._root).folders_with(fits=_ending)
            except UserError as error:
                problems.append(str(error))
        return found


def find_copy(request: BuildRequest, root: Path) -> Copy:
    """The user's, or an earlier build's if that is enough, or else a download."""
    if request.source:
        return Copy(request.source, root)
    official = (record.provenance for record in store.records(root) if record.provenance.is_celeba)
    needed = 1 if request.partial or request.ids else IMAGE_COUNT
    for source in [] if request.mirror else dict.fromkeys(str(earlier.source) for earlier in official):
        with suppress(UserError):  # It may have been moved or damaged since.
            copy = Copy(Path(source), root)
            if request.labels_only or (len(copy.pictures.names) >= needed and not copy.pictures.variant):
                log.info("Using the copy of CelebA in %s", source)
                return copy
    remotes = download.remote_files(request.mirror)
    wanted = [remote for remote in remotes if not (request.labels_only and remote.name.endswith(".zip"))]
    return Copy(download.download(wanted, root / "downloads" / "celeba"), root)


def _list_in(folder: Tree, stem: str) -> tuple[Tree, str] | None:
    name = folder.child(f"{stem}.txt") or folder.child(f"{stem}.csv")
    return (folder, name) if name else None


def _folders_with_lists(top: Tree) -> list[Tree]:
    """Those with the attribute list, or with the authors' Anno/ folder, but not that folder itself."""

    def fits(tree: Tree) -> bool:
        annotations = [tree / name for name in tree.folders() if name.lower().startswith("anno")]
        is_part = tree.name.lower().startswith("anno") and not _list_in(tree, SPLIT_LIST)
        return not is_part and any(_list_in(folder, ATTRIBUTE_LIST) for folder in (tree, *annotations))

    return top.folders_with(fits=fits)


def _holders(top: Tree, *others: str) -> list[tuple[Tree, str]]:
    """The shallowest archives that could hold CelebA, and things named as in `others`, by folder and name."""
    names = [*others, *_ARCHIVES]
    folders = top.folders_with(fits=lambda tree: any(map(tree.child, names)))
    folders += [top.below("img")] if folders == [top] else []  # where the authors' Drive folder has its zip
    return [(folder, name) for folder in folders for name in filter(None, map(folder.child, names))]


def _ending(folder: Tree) -> str:
    """That of the aligned images in this folder, or nothing if it has none."""
    names = () if folder.name.lower() == "img_celeba" else folder.children
    return next((ending for ending, form in _IMAGE_NAMES.items() if any(map(form.fullmatch, names))), "")
