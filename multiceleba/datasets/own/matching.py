"""Which file each path of a table means, when the two are spelt differently.

One rule serves the whole table. A looser rule counts only if it agrees on every path that a stricter one
found, so a missing image is never replaced by its mask or thumbnail, nor by a namesake in another folder.
"""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from unicodedata import normalize

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import IMAGE_ENDING

log = logging.getLogger(__name__)
_SCANS = (".dcm", ".dicom", ".nii", ".nii.gz")
_ENDINGS = re.compile(rf"(?:{IMAGE_ENDING.pattern.removesuffix('$')}|\.dcm|\.dicom)+$")
_PADDED = re.compile(r"(?<![^/])0*(\d+)(?:\.0+)?(?![^/])")

Pairs = list[tuple[str, str]]
"""A key, and the file that has it."""


def _in_any_case(path: str) -> str:
    return normalize("NFC", path).casefold()


def _without_ending(path: str) -> str:
    return _ENDINGS.sub("", _in_any_case(path))


def _without_zeros(path: str) -> str:
    return _PADDED.sub(lambda number: number[1], _without_ending(path))


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _in_any_case, _without_ending, _without_zeros)


def match(paths: list[str], files: list[str], place: str) -> dict[int, str]:
    """The file of each of the distinct `paths` that has one, by position. No two share a file."""
    found: dict[int, str] = {}
    for keys, pairs in _rules(paths, files, lambda row: row in found):
        file_of = dict(pairs)
        hits = {row: file_of[key] for row, key in enumerate(keys) if key in file_of}
        if len(hits) <= len(found):
            continue
        uses, claims = Counter(key for key, _ in pairs), Counter(hits.values())
        unclear = dict.fromkeys(row for row in hits if uses[keys[row]] > 1 or claims[hits[row]] > 1)
        if any(row in unclear or hits.get(row) != file for row, file in found.items()):
            continue
        for row in unclear:
            if rivals := [file for key, file in pairs if key == keys[row] and file != hits[row]]:
                doubt = f"{paths[row]} could be {rivals[0]} or {hits[row]}"
            else:
                other = next(r for r in hits if hits[r] == hits[row] and r != row)
                doubt = f"{hits[row]} could be meant by {paths[row]} or {paths[other]}"
            raise UserError(
                f"The files in {place} are unclear for {counted(len(unclear), 'path')}: {doubt}. "
                "Pass the very folder of the images as --source, or put their whole paths in the table."
            )
        if len(found := hits) == len(paths):
            break
    if changed := [row for row, file in found.items() if file != paths[row]]:
        count, row = counted(len(changed), "image"), changed[0]
        log.warning(
            "Found %s under other paths in %s, such as %s for %s.", count, place, found[row], paths[row]
        )
    return found


def why_none(paths: list[str], files: list[str], place: str) -> str:
    by_name = {_without_zeros(_name(file)): file for file in files if _is_image(file)}
    names = ((path, _without_zeros(_name(path))) for path in paths)
    start = f"None of the table's images is in {place}"
    for path, file in ((path, by_name[name]) for path, name in names if name in by_name):
        folder = posixpath.join(place, posixpath.dirname(file))
        return f"{start}. It has {file}, in another folder than {path}. If that is it, pass --source {folder}"
    if by_name:
        return f"{start}. It has {min(by_name.values())} and no {paths[0]}. Check --source and --image."
    if scans := [file for file in files if file.lower().endswith(_SCANS)]:
        return f"{place} has scans such as {scans[0]}, which are not read. Save each as a PNG of its name."
    return f"{start}, such as {paths[0]}. Pass their folder as --source, or build with --labels-only."


def _rules(
    paths: list[str], files: list[str], is_found: Callable[[int], bool]
) -> Iterator[tuple[list[str], Pairs]]:
    """From strict to loose. In each, the path is the end of the file's, or the file's is the path's end."""
    depths = {path.count("/") + 1 for path in paths}
    images, names = list(filter(_is_image, files)), list(map(_name, paths))
    for spelt in _SPELLINGS:
        files = files if spelt is str else images
        lacking = {spelt(name) for row, name in enumerate(names) if not is_found(row)}
        if lacking.isdisjoint(map(spelt, map(_name, files))):  # Then no folder is worth trying.
            continue
        keys, pairs = list(map(spelt, paths)), [(spelt(file), file) for file in files]
        levels = {file.count("/") + 1 for file in files}
        if levels & depths:
            yield keys, pairs
        if max(levels) > min(depths):
            yield keys, [(end, file) for key, file in pairs for end in _ends(key, depths)]
        for cut in range(1, max(depths) - min(levels) + 1):
            if levels & {max(depth - cut, 1) for depth in depths}:
                yield [key.split("/", cut)[-1] for key in keys], pairs


def _ends(path: str, depths: set[int]) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[-depth:]) for depth in depths if depth <= len(parts)]


def _name(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def _is_image(file: str) -> bool:
    return bool(IMAGE_ENDING.search(file.lower()))
