"""What a build may replace. Unless the user says so, never a benchmark that has more."""

import logging
from dataclasses import replace

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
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
        log.warning("This replaces %s, which had other images or labels.", old.record.title)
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
    if is_equal and "person" in old.table and "person" not in new.table:
        return "with the people's identities, and this build has none"
    if is_equal and set(before.ranking_biases) != set(after.ranking_biases):
        return (
            f"and its leaderboard ranks by the biases {','.join(before.ranking_biases)}. Every command takes "
            "--biases without a rebuild"
        )
    return None
