"""A folder of new images as a split, so that they are read like any benchmark's."""

import logging
from pathlib import Path

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import IMAGE_ENDING
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.benchmark.splits import TEST
from multiceleba.sources.images import ImageSource
from multiceleba.sources.tree import ARCHIVE_ENDINGS, Tree

log = logging.getLogger(__name__)


def unlabelled_split(path: Path, target: Attribute, root: Path) -> Split:
    """The images at any depth in a folder or an archive, by name, or one image. Its targets mean nothing."""
    tree = Tree.open(path, root)
    is_one_file = path.is_file() and not path.name.lower().endswith(ARCHIVE_ENDINGS)
    names = [path.name] if is_one_file else sorted(tree.walk())
    ids = [name for name in names if IMAGE_ENDING.search(name.lower())]
    if garbled := [name for name in ids if name.encode(errors="replace").decode() != name]:
        raise UserError(f"The name of {garbled[0]} in {path} is not UTF-8. Rename it.")
    found = tree.images(ids)
    if found.index.empty:
        raise UserError(f"Found no JPEG, PNG, BMP, GIF, WebP or TIFF image in {path}.")
    if others := sorted(set(names) - set(found.index.index)):
        log.warning("Left out, as no images: %s, such as %s.", counted(len(others), "file"), others[0])
    table = found.index.reset_index(names="image_id").assign(split=TEST, target=0, available=True)
    record = Record(str(path), target, attributes=(), biases=(), images=ImageSource(str(found.path)))
    return Benchmark(record, table).split("test")
