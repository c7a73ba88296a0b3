"""The steps from a data set's table to a benchmark. They are the same for every data set."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, counted
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.groups import Grouping
from multiceleba.benchmark.ids import read_listed
from multiceleba.benchmark.record import Record, find_attributes
from multiceleba.benchmark.splits import TEST, TRAIN, VAL
from multiceleba.benchmark.subsample import hold_out, quotas_for_shares, subsample
from multiceleba.datasets import overlap
from multiceleba.datasets.biases import choose_biases
from multiceleba.datasets.data_set import DataSet
from multiceleba.datasets.own.continuous import with_final_bands
from multiceleba.datasets.request import BuildRequest
from multiceleba.datasets.splitting import with_every_split
from multiceleba.sources.grey_range import shared_grey_range
from multiceleba.sources.images import PATH_COLUMN, FoundImages, ImageFiles, ImageSource, open_images

log = logging.getLogger(__name__)


def to_benchmark(
    data_set: DataSet,
    record: Record,
    table: pd.DataFrame,
    find_images: Callable[[], FoundImages],
    request: BuildRequest,
) -> Benchmark:
    find_images = cache(find_images)
    table = table.reset_index(drop=True)
    if not table["image_id"].is_monotonic_increasing:  # So that no draw depends on the order.
        table = table.sort_values("image_id")
    if data_set.target:
        table = _checked_copy(data_set, record, table)
    table = table.assign(available=read_listed(request.ids, table["image_id"]) if request.ids else True)
    if "overlap" in data_set.options:
        table, overlapping = overlap.settle(table, find_images(), request.overlap)
        record = replace(record, overlapping=overlapping)
    if data_set.makes_splits:
        biases = find_attributes(record.attributes, request.bias_names)
        record, table = with_final_bands(record, with_every_split(table, record, biases, request.seed or 0))

    grouping = choose_biases(table, record.target, record.attributes, request.biases or record.biases)
    settled = {bias.name: bias for bias in grouping.biases}
    record = replace(
        record,
        attributes=tuple(settled.get(attribute.name, attribute) for attribute in record.attributes),
        biases=grouping.bias_names,
        bias_sets=record.bias_sets or (grouping.bias_names,),
    )
    if "guiding" in data_set.options and (shares := record.provenance.guiding):
        supply = grouping.cell_sizes(table[table["split"] == TRAIN])
        table = subsample(table, grouping, quotas_for_shares(grouping, supply, shares), request.seed)

    if request.partial or not request.labels_only:
        table = _with_images_at_hand(table, find_images(), request.partial)
    if not request.labels_only:
        table, images = _with_places(table, find_images(), data_set.image_size)
        record = replace(record, images=images)
        if record.data_set is None:
            trained = table[table["available"] & (table["split"] == TRAIN)]
            grey_range = shared_grey_range(ImageFiles(images, trained))
            record = replace(record, preprocessing=replace(record.preprocessing, grey_range=grey_range))
    table = _with_validation(table, record).drop(columns=overlap.CONTENT_COLUMN, errors="ignore")
    return Benchmark.assemble(record, table.sort_index(kind="stable"))


def _checked_copy(data_set: DataSet, record: Record, table: pd.DataFrame) -> pd.DataFrame:
    """Hold the table to what is known of the data set."""
    name, labels = record.data_set, {"target": record.target} | {a.column: a for a in record.attributes}
    for column, attribute in labels.items():
        if len(wrong := table["image_id"][~table[column].isin(range(len(attribute.values)))]):
            raise UserError(
                f"This is not a copy of {name}: the {attribute.name} of {wrong.iloc[0]} "
                f"is not from 0 to {len(attribute.values) - 1}."
            )
    trained = set(table["target"][table["split"] == TRAIN])
    if absent := [value for code, value in enumerate(record.target.values) if code not in trained]:
        raise UserError(f"This copy of {name} has no training image of the class {absent[0]}.")
    if len(repeated := table["image_id"][table["image_id"].duplicated()]):
        raise UserError(f"This copy of {name} lists {repeated.iloc[0]} more than once.")
    table = table.astype(dict.fromkeys(["split", *labels], np.int16))
    for split, published in data_set.sizes.items():
        sizes = Grouping(record.target, data_set.biases).cell_sizes(Benchmark(record, table).full_rows(split))
        if (found := tuple(sizes.tolist())) != published:
            log.warning(
                "This copy differs from the published %s, so its scores may too. Its %s cells hold %s "
                "images, not %s.", name, split, found, published,
            )  # fmt: skip
    return table


def _with_images_at_hand(table: pd.DataFrame, found: FoundImages, may_lack: bool) -> pd.DataFrame:
    wanted, at_hand = table["available"], found.index.index.get_indexer(pd.Index(table["image_id"])) >= 0
    if len(missing := table["image_id"][wanted & ~at_hand]) and not may_lack:
        raise UserError(
            f"{found.path} lacks {len(missing):,} of the {counted(wanted.sum(), 'image')} needed, such as "
            f"{missing.iloc[0]}. Use a complete copy, or pass --partial to build from the images at hand."
        )
    return table.assign(available=wanted & at_hand)


def _with_places(
    table: pd.DataFrame, found: FoundImages, size: tuple[int, int] | None
) -> tuple[pd.DataFrame, ImageSource]:
    places = pd.DataFrame(
        {
            name: column.reindex(table["image_id"], fill_value="" if name == PATH_COLUMN else 0).array
            for name, column in found.index.items()
        },
        table.index,
    )
    table, images = pd.concat([table, places], axis="columns"), ImageSource(str(found.path), size)
    if table["available"].any():
        open_images(images, table[table["available"]].head(1))[0]  # Uncropped or resized copies fail here.
    return table, images


def _with_validation(table: pd.DataFrame, record: Record) -> pd.DataFrame:
    if record.selects_on_test:
        return pd.concat([table[table["split"] != VAL], table[table["split"] == TEST].assign(split=VAL)])
    if (table["split"] == VAL).any():
        return table
    train = table[table["split"] == TRAIN]
    cells = Benchmark(record, table).grouping().strata_of(train)
    held_out = train.index[hold_out(2 * cells + train["available"].to_numpy(), np.arange(len(train)))]
    log.info("There is no validation split, so %s are held out of training.", counted(len(held_out), "image"))
    return table.assign(split=table["split"].mask(table.index.isin(held_out), VAL))
