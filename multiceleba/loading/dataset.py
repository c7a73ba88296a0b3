"""The Dataset. It imports torch only when asked for a loader, so scoring needs none."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import pandas as pd
lazy import torch

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, resolve_root
from multiceleba._util.names import OFFICIAL
from multiceleba._util.text import html_paragraphs
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Biases
from multiceleba.benchmark.splits import SPLITS
from multiceleba.loading.meta import Meta
from multiceleba.loading.metadata import all_metadata, describe_split
from multiceleba.loading.plain_shuffle import PlainShuffleAlarm
from multiceleba.loading.read_order import ReadOrder
from multiceleba.predictions.matching import match_with_scores
from multiceleba.predictions.repeats import refuse_repeats
from multiceleba.scoring.report import Report
from multiceleba.scoring.scores import score
lazy from multiceleba.datasets.building import load_or_build
lazy from multiceleba.loading.loader import Loader
lazy from multiceleba.loading.sampling import EpochSampler


class MultiCelebA:
    """One split of a built benchmark. Items are `(image, target, meta)`, in its source table's order.

    Args:
        split_or_root: A split, as in `MultiCelebA("test")`, or else the root, as torchvision takes it.
        split: "train", "val" or "test". By default "train".
        biases: The biases to group by, such as "gender,age,mouth". By default those it was built with.
        transform: Applied to each item's PIL image.
        download: Download the data set and build the benchmark, unless it is built with its images.
        root: Where benchmarks are stored. By default `$MULTICELEBA_HOME`, else your cache folder.
        benchmark: The name of another data set, of a custom split, or of your own.

    Attributes:
        classes: The classes' names, by number.
        biases: The biases' names, in the order of `meta.biases`.
        groups: The groups' names, such as "GC", by `meta.group`.
    """

    def __init__(
        self,
        split_or_root: PathLike | None = None,
        /,
        split: str | None = None,
        biases: Biases = None,
        transform: Callable[[Any], Any] | None = None,
        download: bool = False,
        *,
        root: PathLike | None = None,
        benchmark: str = OFFICIAL,
    ) -> None:
        split, root = _split_and_root(split_or_root, split, root, benchmark)
        opened = load_or_build(benchmark, resolve_root(root)) if download else store.load(benchmark, root)
        self._split = opened.split(split, biases)
        self.split, self.transform = self._split.name, transform
        self.classes = list(self._split.grouping.target.values)
        self.biases = list(self._split.grouping.bias_names)
        self.groups = self._split.grouping.group_names
        record = opened.record
        self._read_order = ReadOrder(len(self._split), (record.fingerprint, record.images, self.split))
        self._alarm = PlainShuffleAlarm(
            self._split, "In place of `shuffle=True`, pass `sampler=dataset.sampler()`."
        )

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> tuple[Any, int, Meta]:
        split, row = self._split, range(len(self))[index]
        image = split.images[row]
        self._read_order.note(row)
        self._alarm.note(row)
        meta = Meta(row, int(split.group_ids[row]), int(split.cells[row]), split.bias_values[row].copy())
        return image if self.transform is None else self.transform(image), int(split.targets[row]), meta

    def __repr__(self) -> str:
        title = self._split.benchmark.record.title
        return f"MultiCelebA({title}, {self.split}, {len(self):,} images, biases {','.join(self.biases)})"

    def _repr_html_(self) -> str:
        return html_paragraphs(*describe_split(self._split))

    @cached_property
    def metadata(self) -> pd.DataFrame:
        """In item order: `image_id`, `target`, a column per bias, `group` (such as "GC") and `cell`.

        Then `person` if known, `file` (the image's path, or the archive that holds it) and every other
        attribute. An unknown label is -1, as is its row's cell.
        """
        return all_metadata(self._split)

    def sampler(self, balanced: bool = False, seed: int = 0, *, shard: bool = True) -> EpochSampler:
        """The draws of `loader()`, for torch's DataLoader. Use it in place of `shuffle=True`.

        The training split gets a new order on each pass, in the full benchmark's proportions even if this
        one is partial. The other splits are read in order.

        Args:
            balanced: Draw with replacement, every cell equally likely. A class's images with an unknown
                bias label count as one more cell.
            seed: With the number of the pass, it fixes the random order. Use the same on every rank.
            shard: Under `torch.distributed`, give each rank its share of the draws. Turn it off for
                Accelerate and the Hugging Face Trainer, which share out the batches themselves.
        """
        return EpochSampler(self._split, balanced, seed, shard=shard)

    def loader(
        self,
        batch_size: int = 512,
        *,
        balanced: bool = False,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        seed: int = 0,
        size: int | None = None,
        device: str | torch.device = "cpu",
        drop_last: bool = False,
        augment: str | Callable[[Any], Any] | None = None,
        shard: bool = True,
    ) -> Loader:
        """Batches of `(images, targets, meta)` with the paper's preprocessing.

        Args:
            batch_size: Images in a batch.
            balanced: Draw with replacement, every cell equally likely. A class's images with an unknown
                bias label count as one more cell.
            shuffle: Ordinary random order. By default only the training split is shuffled.
            sampler: Your own order: any iterable of positions, such as a torch sampler.
            seed: With the number of the pass, it fixes the random order and the augmentation.
            size: The images' side in pixels. By default the benchmark's own, 224.
            device: Where the batch is resized, normalised and returned.
            drop_last: Leave out a last, smaller batch.
            augment: Applied to each image before it is normalised: "randaugment", "trivialaugment",
                "colorjitter", "file.py:function", or a callable such as a torchvision transform.
            shard: Under `torch.distributed`, give each rank its share. Your own sampler is used as it is.
        """
        if self.transform is not None:
            raise UserError(
                "loader() does its own preprocessing. Pass your augmentation as `loader(augment=...)`, "
                "or use `transform` with torch's DataLoader."
            )
        if sampler is not None and (balanced or shuffle):
            raise UserError("A sampler decides the order, so leave out `balanced` and `shuffle`.")
        if sampler is None:
            sampler = EpochSampler(self._split, balanced, seed, shuffle, shard)
        return Loader(
            self._split, sampler, batch_size, size, device, drop_last, self._read_order, augment, seed
        )

    def evaluate(self, *predictions: Any, rows: Any = None, resamples: int | None = None) -> Report:
        """Score one run, or several seeds of a method.

        Each run is a class or a row of scores for every item in order (array, list or tensor), or a
        DataFrame, Series, dict or file that has image ids, or a run's folder. Probabilities or logits add
        AUROC, log loss and calibration error. For predictions in another order, such as a shuffled pass's,
        `rows` has each one's `meta.row`. `resamples` has no effect: intervals are computed.
        """
        if not predictions:
            raise UserError("Pass the predictions to score.")
        was_shuffled = self._read_order.is_shuffled
        runs = [match_with_scores(run, self._split, rows, was_shuffled) for run in predictions]
        refuse_repeats(runs, [f"argument {number + 1}" for number in range(len(runs))])
        return score(self._split, runs)


def _split_and_root(
    first: PathLike | None, split: str | None, root: PathLike | None, benchmark: str
) -> tuple[str, PathLike | None]:
    """A split's name is taken for a root only beside `split`, or if a folder so named has the benchmark."""
    if split is None and first in SPLITS and (root or not store.path_of(benchmark, first).exists()):
        return str(first), root
    if first and root:
        raise UserError(f"{first} is taken for the root, which `root` gives too. Leave one out.")
    return "train" if split is None else split, first or root
