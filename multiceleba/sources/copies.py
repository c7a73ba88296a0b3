"""Finding files in a user's copy of CelebA, whatever its layout, unpacked or in a zip."""

import os
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from multiceleba.errors import UserError
from multiceleba.files import existing, read_limited
from multiceleba.sources.archives import MAX_LIST_BYTES, extract, zip_members
from multiceleba.sources.images import FoundImages, index_folder, index_zip

_DEPTH = 8  # kagglehub's cache is the deepest layout.


@dataclass(frozen=True)
class FoundFile:
    origin: str
    read: Callable[[], bytes]


class Copy:
    """The files under a folder or in a zip. Names are matched in lower case, the shallowest first.

    A folder may hold many data sets. The copy is the one around the first file named `anchor`.
    """

    def __init__(self, path: Path, anchor: str, image_folder: str, skipped: Collection[str] = ()) -> None:
        self.path = existing(path).absolute()
        self._image_folder = image_folder
        self._skipped = skipped
        self._members = cache(zip_members)
        found = next(
            (p for p in self._walk(self.path) if p.stem.lower() == anchor and p.suffix != ".zip"), None
        )
        self._is_unpacked = found is not None
        base = self.path if found is None else found.parent
        if base != self.path and base.name.lower().startswith("anno"):
            base = base.parent
        self._paths = list(self._walk(base))

    def files(self, *names: str) -> list[FoundFile]:
        if self._is_unpacked:  # A zip beside it is left unopened: it is large, and may be broken.
            return [
                FoundFile(str(path), partial(read_limited, path, MAX_LIST_BYTES))
                for path in self._paths
                if path.name.lower() in names
            ]
        return [
            FoundFile(f"{path} in {archive}", partial(extract, archive, member))
            for archive in self._archives()
            for path, member in self._members(archive).items()
            if path.rpartition("/")[2].lower() in names
        ]

    def images(self) -> FoundImages | None:
        """The fullest set of images, since a half-unpacked folder often lies beside its zip."""
        found = []
        broken = None
        for archive in self._archives():
            try:
                found.append(index_zip(archive, self._zipped_images(archive)))
            except UserError as error:
                broken = error
        for folder in self._paths:
            if folder.name.lower() == self._image_folder and folder.is_dir():
                names = [entry.name for entry in os.scandir(folder) if _is_image(entry.name)]
                found.append(index_folder(folder, names))
        fullest = max(found, key=lambda images: len(images.index), default=None)
        if fullest is not None and len(fullest.index):
            return fullest
        if broken:
            raise broken
        return None

    def _walk(self, top: Path) -> Iterator[Path]:
        level = [top]
        for _ in range(_DEPTH):
            yield from level
            level = [child for folder in level for child in self._children(folder)]

    def _children(self, folder: Path) -> list[Path]:
        if folder.name.lower() == self._image_folder:  # Listing it is slow, and only its twin matters.
            return [twin for twin in [folder / folder.name] if twin.is_dir()]
        if folder.name.lower() in self._skipped or not folder.is_dir() or not os.access(folder, os.R_OK):
            return []
        with os.scandir(folder) as entries:
            wanted = (e for e in entries if e.is_dir() or e.name.lower().endswith((".txt", ".csv", ".zip")))
            return sorted(Path(entry) for entry in wanted if not entry.name.startswith("."))

    def _archives(self) -> Iterator[Path]:
        for path in self._paths:
            is_ours = path == self.path or path.stem.lower() in (self._image_folder, "celeba", "archive")
            if is_ours and path.suffix.lower() == ".zip" and path.is_file():
                yield path

    def _zipped_images(self, archive: Path) -> dict[str, zipfile.ZipInfo]:
        members = {}
        for path, member in self._members(archive).items():
            folder, _, name = path.rpartition("/")
            if _is_image(name) and (not folder or folder.lower().endswith(self._image_folder)):
                members[name] = member
            elif name.lower() == f"{self._image_folder}.zip":
                raise UserError(f"{archive} holds the images in another zip. Unpack the outer one.")
        return members


def _is_image(name: str) -> bool:
    return name.endswith(".jpg") and not name.startswith(".")
