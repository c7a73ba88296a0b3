"""MNIST, and colouring its digits. The palette and the rule are those of LfF and DebiAN."""

import hashlib
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba._util.files import new_file
from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.benchmark.splits import TEST, TRAIN, VAL
from multiceleba.benchmark.subsample import draw_from_each
from multiceleba.datasets.data_set import Contents, numbered
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.download import RemoteFile, fetch, from_mirror
from multiceleba.sources.images import ARRAY_COLUMN, FoundImages, array_name
from multiceleba.sources.tree import Tree

DIGIT = Attribute("digit", "digit", tuple(f"digit {k}" for k in range(10)))
PREPROCESSING = Preprocessing(crop=28, size=28, mean=(0, 0, 0), std=(1, 1, 1))
PALETTE = np.array(
    [
        (0.98368233, 0.312519, 0.16857535), (0.99052966, 0.91560525, 0.3515122),
        (0.672964, 0.46107048, 0.5798082), (0.78325194, 0.8315559, 0.6013294),
        (0.088015795, 0.77796334, 0.98180777), (0.32139337, 0.96105456, 0.44644988),
        (0.024615884, 0.23565048, 0.7586663), (0.55524695, 0.10158014, 0.76176316),
        (0.2077232, 0.3929485, 0.018702388), (0.8336576, 0.20240927, 0.2669431),
    ],
    dtype=np.float32,
)  # fmt: skip
MLP: dict[str, Any] = {
    "model": "mlp",
    "pretrained": False,
    "resolution": None,
    "flip": False,
    "shift": 0,
    "crop_area": 1,
}
"""Settings for every preset."""
QUICK: dict[str, Any] = {
    "batch_size": 256, "steps": 4000, "eval_every": 200, "optimizer": "adamw", "lr": 2e-3,
    "weight_decay": 0.05, "averaging": 0.97, "select": "unbiased",
}  # fmt: skip
VALIDATION_PER_DIGIT = 500
_COLOUR_NOISE = 0.005

_HOSTS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist",
)
FILES = {  # name: bytes and SHA-256 of the download, and SHA-256 unpacked
    "train-images-idx3-ubyte": (9_912_422, "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
                                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"),
    "t10k-images-idx3-ubyte": (1_648_877, "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
                               "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"),
    "train-labels-idx1-ubyte": (28_881, "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
                                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"),
    "t10k-labels-idx1-ubyte": (4_542, "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
                               "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"),
}  # fmt: skip

Painter = Callable[[np.ndarray, np.ndarray, np.random.RandomState], np.ndarray]
"""From grey images and their colours' numbers, a column per bias, to uint8 (images, 28, 28, 3)."""


def colour_bias(name: str, original_name: str | None = None) -> Attribute:
    return numbered(name, tuple(f"{name} {k}" for k in range(10)), original_name)


def generate(
    biases: Sequence[Attribute], paint: Painter, request: BuildRequest, root: Path, **record: Any
) -> Contents:
    """Validation is all-guiding training digits, coloured anew as the test digits are."""
    assert request.shares
    grey, digits, count = read_mnist(request, root)
    split = np.where(np.arange(len(digits)) < count, TRAIN, TEST)
    colours = np.empty((len(digits), len(biases)), dtype=np.int64)
    colours[:count] = assign_colours(digits[:count], request.shares)
    if not request.select_on_test:
        guided = np.flatnonzero((colours[:count] == digits[:count, None]).all(axis=1))
        split[guided[draw_from_each(digits[guided], lambda size: min(size // 2, VALIDATION_PER_DIGIT))]] = VAL
    for part in (VAL, TEST):
        colours[split == part] = assign_colours(digits[split == part], [0.1] * len(biases))
    ids = [f"train-{k:05d}.png" if k < count else f"test-{k - count:05d}.png" for k in range(len(digits))]
    labels = {bias.column: column for bias, column in zip(biases, colours.T, strict=True)}

    def store() -> FoundImages:
        pixels = paint(grey, colours, np.random.RandomState(0))
        path = root / "generated" / array_name(pixels)
        with new_file(path) as file:
            np.save(file, pixels)
        return FoundImages(path, pd.DataFrame({ARRAY_COLUMN: range(len(ids))}, index=ids))

    return Contents(
        pd.DataFrame({"image_id": ids, "split": split, "target": digits, **labels}), store, record
    )


def assign_colours(digits: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Each digit's images, in order, fill the combinations of colours by their probabilities."""
    colours = np.empty((len(digits), len(shares)), dtype=np.int64)
    for digit in range(10):
        rows = np.flatnonzero(digits == digit)
        chances = [np.where(np.arange(10) == digit, share, (1 - share) / 9) for share in shares]
        boundaries = np.rint(np.cumsum(reduce(np.multiply.outer, chances)) * len(rows))
        combinations = np.searchsorted(boundaries, np.arange(len(rows)), side="right")
        colours[rows] = np.transpose(np.unravel_index(combinations, [10] * len(shares)))
    return colours


def with_noise(colours: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """One draw for each image and channel, shaped to broadcast over pixels."""
    return (
        (colours + rng.normal(0, _COLOUR_NOISE, colours.shape)).clip(0, 1)[:, None, None].astype(np.float32)
    )


def read_mnist(request: BuildRequest, root: Path) -> tuple[np.ndarray, np.ndarray, int]:
    """All images, all digits, and how many of them are for training."""
    tree = Tree.open(request.source or _download(request.mirror, root / "downloads" / "mnist"), root)
    found = tree.folders_with(*FILES, fits=_is_mnist)
    if not found:
        raise UserError(
            f"Found no whole, unedited copy of MNIST in {tree}: {', '.join(FILES)}, gzipped or not."
        )
    train_images, test_images, train_labels, test_labels = map(found[0].read, FILES)
    grey = np.frombuffer(train_images[16:] + test_images[16:], np.uint8).reshape(-1, 28, 28)
    digits = np.frombuffer(train_labels[8:] + test_labels[8:], np.uint8).astype(np.int64)
    return grey, digits, len(train_labels) - 8


def _is_mnist(folder: Tree) -> bool:
    """Fashion-MNIST and others use the same file names."""
    return all(hashlib.sha256(folder.read(name)).hexdigest() == about[2] for name, about in FILES.items())


def _download(mirror: str | None, folder: Path) -> Path:
    for name, (size, sha256, _) in FILES.items():
        remote = RemoteFile(f"{name}.gz", size, sha256, tuple(f"{host}/{name}.gz" for host in _HOSTS))
        fetch(from_mirror(remote, mirror), folder)
    return folder
