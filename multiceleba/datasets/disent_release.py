"""The folders of DisEnt's release (Lee et al., 2021), whose file names are `<index>_<target>_<bias>`."""

import re
from collections.abc import Sequence

import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba.benchmark.record import Attribute
from multiceleba.benchmark.splits import TEST, TRAIN, VAL
from multiceleba.datasets.data_set import Contents
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.images import ImageSource, open_images
from multiceleba.sources.tree import Fits, Tree

GET_IT = (
    "It is in the Drive folder linked from https://github.com/kakaoenterprise/Learning-Debiased-Disentangled."
)
CIFAR_MEAN, CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
SHARES = {0.995: "0.5pct", 0.99: "1pct", 0.98: "2pct", 0.95: "5pct"}
_ENDINGS = (".png", ".jpg", ".jpeg")
_NAME = re.compile(r"_(\d{1,3})_(\d{1,3})\.\w+$")


def has_shares_of(side: int) -> Fits:
    """Colored MNIST's and Corrupted CIFAR-10's folders differ only in their images' size."""

    def fits(tree: Tree) -> bool:
        if not any(map(tree.child, SHARES.values())):
            return False
        found = tree.images(tree.files("test", *_ENDINGS)[:1])
        rows = found.index.rename_axis("image_id").reset_index()
        return not rows.empty and open_images(ImageSource(str(found.path)), rows)[0].size == (side, side)

    return fits


def share_folder(request: BuildRequest) -> str:
    assert request.shares
    if (share := SHARES.get(request.shares[0])) is None:
        raise UserError(f"The release has the guiding shares {', '.join(map(str, SHARES))}.")
    return share


def read_share(tree: Tree, called: str, side: int, bias: Attribute, request: BuildRequest) -> Contents:
    """For the data sets that have a folder for each share."""
    share = share_folder(request)
    folder = tree.find("test", called=called, fits=has_shares_of(side))
    return read_folders(folder, bias, train=share, val=f"{share}/valid")


def read_folders(tree: Tree, bias: Attribute, train: str, val: str) -> Contents:
    folders = {f"{train}/align": TRAIN, f"{train}/conflict": TRAIN, val: VAL, "test": TEST}
    rows = [
        (image_id, split, *_labels(image_id, tree))
        for folder, split in folders.items()
        for image_id in tree.files(folder, *_ENDINGS)
    ]
    return Contents.in_tree(pd.DataFrame(rows, columns=["image_id", "split", "target", bias.column]), tree)


def _labels(image_id: str, tree: Tree) -> Sequence[int]:
    if (match := _NAME.search(image_id)) is None:
        raise UserError(f"{image_id} in {tree} is not named <index>_<target>_<bias>. Move it away.")
    return int(match[1]), int(match[2])
