"""What a build may replace. Unless the user says so, never a benchmark that has more, or other labels."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multiceleba._util.errors import UserError, counted
from multiceleba._util.files import PathLike
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.record import Attribute
from multiceleba.benchmark.splits import TEST
from multiceleba.sources.images import PLACE_COLUMNS

log = logging.getLogger(__name__)


def in_place_of_earlier(new: Benchmark, root: PathLike | None) -> Benchmark:
    """What to save over a benchmark of the same name. A labels-only build keeps an equal one's images."""
    try:
        old = store.load(new.record.name, root)
    except store.NotThereError:
        return new
    is_equal = old.record.fingerprint == new.record.fingerprint
    if is_equal and old.record.images and not new.record.images:
        kept = {n: getattr(old.record, n) for n in ("images", "preprocessing", "provenance", "overlapping")}
        places = old.table.filter(["image_id", "split", *PLACE_COLUMNS])
        new = Benchmark(replace(new.record, **kept), new.table.merge(places, "left", ["image_id", "split"]))
    if loss := _loss(old, new, is_equal):
        raise UserError(
            f"{old.record.title} is built already, {loss}. Give this build another --name or --root, "
            "or pass --replace."
        )
    if not is_equal:
        log.warning("This replaces %s, which had fewer images or labels.", old.record.title)
    return new


def _loss(old: Benchmark, new: Benchmark, is_equal: bool) -> str | None:
    before, after = old.record, new.record
    if after.generated and not before.generated:
        return "from its release, and this build is generated"
    if before.images and not after.images:
        return "with images, and this build has none"
    had, has = (benchmark.table["image_id"][benchmark.table["available"]] for benchmark in (old, new))
    if after.images and not before.images:  # A partial build keeps the labels of the images that it lacks.
        has = new.table["image_id"]
    is_upgrade = before.generated and not after.generated and not after.partial  # A release has other ids.
    if not is_upgrade and (lost := set(had.tolist()) - set(has.tolist())):
        return f"and this build lacks {len(lost):,} of its images, such as {min(lost)}"
    if not (is_equal or is_upgrade) and (change := _change(old, new)):
        return change
    if not is_upgrade and "person" in old.table and "person" not in new.table:
        return "with the people's identities, and this build has none"
    if before.ranking_biases and set(before.ranking_biases) != set(after.ranking_biases):
        return (
            f"and its leaderboard ranks by the biases {','.join(before.ranking_biases)}. Every command takes "
            "--biases without a rebuild"
        )
    return None


def _change(old: Benchmark, new: Benchmark) -> str | None:
    """What the new build says otherwise of an image that both have. To fill in a label changes nothing."""
    before, after = _by_id(old), _by_id(new)
    before = before[(rows := after.index.get_indexer(before.index)) >= 0]
    after = after.iloc[rows[rows >= 0]]
    # A partial copy of a published data set holds out other images for validation.
    splits = [t["split"] == TEST if old.record.partial else t["split"] for t in (before, after)]
    differing = {"split": splits[0] != splits[1]}
    differing["class"] = _names(old.record.target, before["target"]) != _names(
        new.record.target, after["target"]
    )
    kept = {attribute.column: attribute for attribute in new.record.attributes}
    for attribute in old.record.attributes:
        if (now := kept.get(column := attribute.column)) is None:
            return f"with the attribute {attribute.name}, and this build has none"
        is_other = _names(attribute, before[column]) != _names(now, after[column])
        differing[attribute.name] = is_other & (before[column] != UNKNOWN)
    for label, is_other in differing.items():
        if len(ids := before.index[is_other]):
            return f"and this build gives {counted(len(ids), 'image')} another {label}, such as {ids[0]}"
    for bias in old.grouping(old.record.ranking_biases).biases:
        now = kept[bias.column]
        if not _guides(old, bias) <= _guides(new, now):
            return f"and this build has other guiding values of {bias.name}"
    return None


def _by_id(benchmark: Benchmark) -> pd.DataFrame:
    """Each image once, as in its last split, where it is in several."""
    table = benchmark.table.sort_values("split", kind="stable")
    return table.drop_duplicates("image_id", keep="last").set_index("image_id")


def _guides(benchmark: Benchmark, bias: Attribute) -> set[tuple[str, str]]:
    return set(
        zip(map(str.casefold, benchmark.record.target.values), _names(bias, bias.guiding), strict=True)
    )


def _names(attribute: Attribute, codes: ArrayLike) -> np.ndarray:
    """A value's number changes when another is added."""
    return np.array([*map(str.casefold, attribute.values), None], dtype=object)[np.asarray(codes)]
