"""What a published data set's module provides, and the steps from that to a benchmark."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multiceleba.benchmark.record import Attribute, Preprocessing, Record, find_attributes
from multiceleba.benchmark.splits import TEST, TRAIN, VAL
from multiceleba.benchmark.table import Benchmark
from multiceleba.datasets.recipe import Recipe, attach_images
from multiceleba.errors import UserError
from multiceleba.names import OFFICIAL, file_safe
from multiceleba.sources.images import FoundImages
from multiceleba.sources.tree import Tree

log = logging.getLogger(__name__)
CDVG_RECIPE: dict[str, Any] = {
    "optimizer": "adam", "lr": 1e-3, "weight_decay": 0, "schedule": "cosine", "select": "last",
}  # fmt: skip
"""How the CDvG paper trains on each of its data sets."""
_HELD_OUT_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Contents:
    table: pd.DataFrame
    """`image_id`, `split`, `target`, and each bias's `column`, in item order. Val rows may be missing."""
    find_images: Callable[[], FoundImages]
    record: dict[str, Any] = field(default_factory=dict)
    """Fields of the benchmark's record that depend on the copy, such as `generated`."""

    @classmethod
    def in_tree(cls, table: pd.DataFrame, tree: Tree, **record: Any) -> "Contents":
        """For ids that are paths below `tree`."""
        return cls(table, lambda: tree.images(table["image_id"].tolist()), record)


@dataclass(frozen=True)
class DataSet:
    read: Callable[[Recipe, Path], Contents]
    """From the user's request, with `guiding` filled in, and the root."""
    target: Attribute
    biases: tuple[Attribute, ...]
    metric: str
    preprocessing: Preprocessing
    presets: dict[str, dict[str, Any]]
    """Training settings for "paper" and "quick", and for one method such as "paper moo"."""
    get_it: str | None = None
    """Where users get a copy. None: `read` downloads it."""
    image_size: tuple[int, int] | None = None
    guiding: tuple[float, ...] | None = None
    """The usual guiding shares, if others can be asked for."""
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The published cell sizes of some splits. A copy that differs gets a warning."""

    def build(self, name: str, recipe: Recipe, root: Path) -> Benchmark:
        recipe = self._checked(name, recipe)
        stored_name = self._stored_name(name, recipe)
        biases = find_attributes(self.biases, recipe.biases or [bias.name for bias in self.biases])
        contents = self.read(recipe, root)
        # By name until the end, so that what is held out does not depend on the order of a copy's rows.
        table = contents.table.reset_index(drop=True).sort_values("image_id").assign(available=True)
        table = self._with_checked_labels(name, table)
        table, images = attach_images(table, contents.find_images, self.image_size, recipe)
        paper = self.presets["paper"]
        record = Record(
            name=stored_name,
            target=self.target,
            attributes=self.biases,
            biases=tuple(bias.name for bias in biases),
            settings=(tuple(bias.name for bias in self.biases),),
            pools_values=True,
            metric=self.metric,
            backbone=(paper["model"], "ImageNet" if paper.get("pretrained", True) else "none"),
            preprocessing=self.preprocessing,
            images=images,
            data_set=name,
            recipe={"source": recipe.source and str(recipe.source.absolute()), "guiding": recipe.guiding},
            selects_on_test=recipe.select_on_test,
        )
        record = replace(record, **contents.record)
        self._compare_sizes(name, Benchmark(record, table))
        return Benchmark.assemble(
            record, _with_validation(table, recipe.select_on_test).sort_index(kind="stable")
        )

    def _checked(self, name: str, recipe: Recipe) -> Recipe:
        fixed: dict[str, object] = {"--target": recipe.target, "--seed": recipe.seed, "--ids": recipe.ids}
        fixed |= {} if self.guiding else {"--guiding": recipe.guiding}
        if given := [flag for flag, value in fixed.items() if value is not None]:
            raise UserError(f"{given[0]} does not apply to {name}, whose split is fixed.")
        if self.get_it and not recipe.source:
            raise UserError(f"{name} has no verified download. Pass your copy as --source. {self.get_it}")
        if not (recipe.guiding and self.guiding):
            return replace(recipe, guiding=self.guiding)
        shares = recipe.guiding * len(self.guiding) if len(recipe.guiding) == 1 else recipe.guiding
        if len(shares) != len(self.guiding) or not all(0 < share <= 1 for share in shares):
            raise UserError(
                f"For {name}, --guiding is like {','.join(map(str, self.guiding))}, and at most 1."
            )
        return replace(recipe, guiding=shares)

    def _stored_name(self, name: str, recipe: Recipe) -> str:
        from multiceleba.datasets.published import summaries

        shares = (
            [] if recipe.guiding in (None, self.guiding) else [f"{share:g}" for share in recipe.guiding or ()]
        )
        derived = "-".join([name, *shares, *["on-test"] * recipe.select_on_test])
        chosen = file_safe(recipe.name or derived)
        if chosen != derived and chosen in (OFFICIAL, *summaries()):
            raise UserError(f"This is not the standard {chosen}. Choose another --name, or leave it out.")
        return chosen

    def _with_checked_labels(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        labels = {"target": self.target} | {bias.column: bias for bias in self.biases}
        for column, attribute in labels.items():
            if len(wrong := table["image_id"][~table[column].isin(range(len(attribute.values)))]):
                raise UserError(
                    f"This is not a copy of {name}: the {attribute.name} of {wrong.iloc[0]} "
                    f"is not from 0 to {len(attribute.values) - 1}."
                )
        trained = set(table["target"][table["split"] == TRAIN])
        if absent := [value for code, value in enumerate(self.target.values) if code not in trained]:
            raise UserError(f"This copy of {name} has no training image of the class {absent[0]}.")
        if len(repeated := table["image_id"][table["image_id"].duplicated()]):
            raise UserError(f"This copy of {name} lists {repeated.iloc[0]} more than once.")
        return table.astype(dict.fromkeys(["split", *labels], np.int16))

    def _compare_sizes(self, name: str, benchmark: Benchmark) -> None:
        grouping = benchmark.grouping(benchmark.record.settings[0])
        for split, published in self.sizes.items():
            if (found := tuple(grouping.cell_sizes(benchmark.full_rows(split)).tolist())) != published:
                log.warning(
                    "This copy differs from the published %s, so its scores may too. Its %s cells hold %s "
                    "images, not %s.", name, split, found, published,
                )  # fmt: skip


def numbered(name: str, values: tuple[str, ...], original_name: str | None = None) -> Attribute:
    """A bias whose value k guides class k."""
    return Attribute(name, original_name or name, values, guiding=tuple(range(len(values))))


def draw_from_each(keys: np.ndarray, count: Callable[[int], int]) -> np.ndarray:
    """Positions of a fixed random draw, of `count(size)` from those that share a key."""
    order = np.random.RandomState(0).permutation(len(keys))  # Its stream is the same under every NumPy.
    members = (order[keys[order] == key] for key in np.unique(keys))
    return np.sort(np.concatenate([rows[: count(len(rows))] for rows in members]))


def _with_validation(table: pd.DataFrame, on_test: bool) -> pd.DataFrame:
    if on_test:
        return pd.concat([table[table["split"] != VAL], table[table["split"] == TEST].assign(split=VAL)])
    train = table[table["split"] == TRAIN]
    if (table["split"] == VAL).any():
        return table
    keys = (2 * train["target"] + train["available"]).to_numpy()
    held_out = train.index[
        draw_from_each(keys, lambda size: min(size - 1, max(1, round(_HELD_OUT_SHARE * size))))
    ]
    return table.assign(split=table["split"].mask(table.index.isin(held_out), VAL))
