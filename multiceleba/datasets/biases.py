"""What a user asks of a build, and the steps that every data set takes to meet it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from multiceleba.benchmark.groups import Grouping, guiding_values, value_counts
from multiceleba.benchmark.record import Attribute, Fit, find_attributes
from multiceleba.benchmark.splits import TRAIN
from multiceleba.benchmark.subsample import quotas_for_shares, subsample
from multiceleba.datasets.overlap import Overlap
from multiceleba.errors import UserError, counted
from multiceleba.names import fold, listed
from multiceleba.sources.images import FoundImages, ImageSource, open_images


@dataclass(frozen=True)
class Recipe:
    """The options of `multiceleba build`, which documents them."""

    biases: str | None = None
    target: str | None = None
    guiding: tuple[float, ...] | None = None
    seed: int | None = None
    name: str | None = None
    source: Path | None = None
    mirror: str | None = None
    labels_only: bool = False
    partial: bool = False
    ids: Path | None = None
    select_on_test: bool = False
    fit: Fit | None = None
    overlap: Overlap | None = None
    replace: bool = False


def requested_names(request: str) -> list[str]:
    """The names in a request such as `gender,Young=1`."""
    return [part.partition("=")[0] for part in listed(request)]


def choose_biases(
    table: pd.DataFrame, target: Attribute, attributes: Sequence[Attribute], request: str
) -> Grouping:
    """Settle each named bias's guiding values. `Young=1` names the value that goes with class 1."""
    parts = [part.partition("=") for part in listed(request)]
    names = requested_names(request)
    if {fold(target.name), fold(target.original_name)} & set(map(fold, names)):
        raise UserError(f"{target.title} is the target, so it cannot be a bias too.")
    train = table[table["split"] == TRAIN]
    biases = []
    for bias, (_, equals, value) in zip(find_attributes(attributes, names), parts, strict=True):
        if equals:
            guiding = _stated_guiding(bias, target, value)
        else:
            guiding = bias.guiding or guiding_values(value_counts(train, target, bias))
        biases.append(replace(bias, guiding=guiding))
    return Grouping(target, tuple(biases))


def _stated_guiding(bias: Attribute, target: Attribute, value: str) -> tuple[int, ...]:
    if len(bias.values) != 2 or len(target.values) != 2:
        raise UserError(
            f"{bias.name}={value} needs two classes and two values; otherwise the majority guides."
        )
    numbers = {str(float(number)).removesuffix(".0"): code for code, number in enumerate(bias.numbers)}
    spellings = {"0": 0, "1": 1} | numbers | {name.casefold(): code for code, name in enumerate(bias.values)}
    code = spellings.get(value.strip().casefold())
    if code is None:
        raise UserError(f"In {bias.name}={value}, the value must be one of: {', '.join(spellings)}.")
    return 1 - code, code


def with_biases(attributes: Sequence[Attribute], grouping: Grouping) -> tuple[Attribute, ...]:
    """The attributes, with the biases among them as `choose_biases` settled them."""
    settled = {bias.name: bias for bias in grouping.biases}
    return tuple(settled.get(attribute.name, attribute) for attribute in attributes)


def with_shares(
    table: pd.DataFrame, grouping: Grouping, shares: Sequence[float], seed: int | None
) -> pd.DataFrame:
    supply = grouping.cell_sizes(table[table["split"] == TRAIN])
    return subsample(table, grouping, quotas_for_shares(grouping, supply, shares), seed)


def derived_name(parts: Sequence[str], shares: Sequence[float], seed: int | None) -> str:
    """A name that differs whenever the recipe does, such as `celeba-smiling-gender0-age1-0.953`."""
    drawn = [] if seed is None else [f"seed{seed}"]
    return "-".join([*parts, *map(str, shares), *drawn]).lower()


def attach_images(
    table: pd.DataFrame, find: Callable[[], FoundImages], size: tuple[int, int] | None, recipe: Recipe
) -> tuple[pd.DataFrame, ImageSource | None]:
    """Say where the images of the `available` rows are. With `partial`, rows without one cease to be."""
    if recipe.labels_only and not recipe.partial:
        return table, None
    found, wanted = find(), table["available"]
    at_hand = pd.Series(found.index.index.get_indexer(pd.Index(table["image_id"])) >= 0, index=table.index)
    if len(missing := table["image_id"][wanted & ~at_hand]) and not recipe.partial:
        raise UserError(
            f"{found.path} lacks {len(missing):,} of the {counted(wanted.sum(), 'image')} needed, such as "
            f"{missing.iloc[0]}. Use a complete copy, or pass --partial to build from the images at hand."
        )
    table = table.assign(available=wanted & at_hand)
    if recipe.labels_only:
        return table, None
    places = found.index.reindex(table["image_id"], fill_value=0).set_axis(table.index)
    table = pd.concat([table, places], axis="columns")
    images = ImageSource(str(found.path), size)
    if table["available"].any():
        open_images(images, table[table["available"]].head(1))[0]  # Uncropped or resized copies fail here.
    return table, images
