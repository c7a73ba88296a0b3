"""What a data set is: a function from raw files to a table, and what is known of it beforehand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.images import FoundImages
from multiceleba.sources.tree import Tree

CDVG_SETTINGS: dict[str, Any] = {
    "optimizer": "adam", "lr": 1e-3, "weight_decay": 0, "schedule": "cosine", "select": "last",
}  # fmt: skip
"""How the CDvG paper trains on each of its data sets."""


@dataclass(frozen=True, eq=False)
class Contents:
    """What a data set's `read` finds in a copy of it."""

    table: pd.DataFrame
    """`image_id`, `split`, `target`, and each bias's `column`, in item order. Val rows may be missing."""
    find_images: Callable[[], FoundImages]
    record: dict[str, Any] = field(default_factory=dict)
    """Fields of the benchmark's record that depend on the copy or the request, such as `generated`."""

    @classmethod
    def in_tree(cls, table: pd.DataFrame, tree: Tree, **record: Any) -> Contents:
        """For ids that are paths below `tree`."""
        return cls(table, lambda: tree.images(table["image_id"].tolist()), record)


@dataclass(frozen=True)
class DataSet:
    """A published data set: how to read it, and what its labels mean."""

    read: Callable[[BuildRequest, Path], Contents]
    """From the user's request, with `guiding` filled in, and the root."""
    target: Attribute | None
    """None if the request chooses the labels. `Contents.record` then has `target` and `attributes`."""
    biases: tuple[Attribute, ...]
    metric: str
    preprocessing: Preprocessing
    presets: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Training settings for "paper" and "quick", and for one method such as "paper moo"."""
    backbone: tuple[str, str] = ("resnet18", "ImageNet")
    """The network and pretraining of its papers, which have a track on the leaderboard."""
    get_it: str | None = None
    """Where users get a copy. None: `read` downloads it."""
    image_size: tuple[int, int] | None = None
    guiding: tuple[float, ...] | None = None
    """The usual guiding shares, if `read` itself can give others."""
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The published cell sizes of some splits. A copy that differs gets a warning."""
    options: tuple[str, ...] = ("mirror", "select_on_test")
    """The fields of a request that it takes, of those that not all do."""
    makes_splits: bool = False
    """Its table may lack test rows too, and the request's seed draws them."""


def numbered(name: str, values: tuple[str, ...], original_name: str | None = None) -> Attribute:
    """A bias whose value k guides class k."""
    return Attribute(name, original_name or name, values, guiding=tuple(range(len(values))))
