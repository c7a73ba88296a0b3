"""`multiceleba build` from Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, resolve_root
from multiceleba.benchmark.record import Fit
from multiceleba.datasets.building import build_and_save
from multiceleba.datasets.own.continuous import NO_CUT
from multiceleba.datasets.request import BuildRequest, Overlap


def make_benchmark(
    table: Any = None,
    *,
    name: str | None = None,
    target: str | None = None,
    biases: str | Sequence[str] | None = None,
    source: PathLike | None = None,
    folder: PathLike | None = None,
    image: str | None = None,
    person: str | None = None,
    cut: Mapping[str, float | str | Iterable[float] | None] | str | None = None,
    unknown: str | Sequence[object] | None = None,
    known: str | Sequence[object] | None = None,
    drop_classless: bool = False,
    seed: int | None = None,
    guiding: float | str | Sequence[float] | None = None,
    fit: Fit | None = None,
    overlap: Overlap | None = None,
    benchmark: str | None = None,
    mirror: str | None = None,
    ids: PathLike | None = None,
    labels_only: bool = False,
    partial: bool = False,
    select_on_test: bool = False,
    replace: bool = False,
    root: PathLike | None = None,
) -> str:
    """Build a benchmark and store it. Each argument is the option of `multiceleba build` with its name.

    Args:
        table: A path, a DataFrame, a Hugging Face data set, or a dict of those by split.
        name: The name to store it under. A table in memory needs one.
        target: The column to predict.
        biases: The columns that may be shortcuts.
        source: Where the table's paths start from, or a copy of a published data set.
        folder: In place of a table, a folder with a subfolder for each class.
        image: The column of images, if it is not found by itself.
        person: A column that says whom each image shows, if it is not named like `patient_id`; or "none".
        cut: For a column of numbers, its edges (`{"age": [40, 60]}`), quantiles
            (`{"age": "q4"}`), or None to keep each value apart.
        unknown: Spellings of an unknown bias label, beside the usual ones. `"sex=9"` is for one column.
        known: Spellings that are real values, though they look unknown.
        drop_classless: Leave out the rows whose class is empty.
        seed: For the splits that are made, and the draw for `guiding`.
        guiding: Subsample training to this guiding share, for all biases or for each.
        fit: How images become square.
        overlap: What to do with a person or an image in two splits. By default it is refused.
        benchmark: In place of a table, a published data set from `multiceleba list`.
        mirror: Download from this address in place of the built-in ones.
        ids: A file that lists the images to build from.
        labels_only: Leave out the images.
        partial: Build from the images at hand, even if some are missing.
        select_on_test: Validate on the test split.
        replace: Replace a benchmark of that name even if something is lost.
        root: Where benchmarks are kept.

    Returns:
        The benchmark's name, for the `benchmark` argument of `MultiCelebA` and `train`.
    """
    for option, value, choices in (("fit", fit, get_args(Fit)), ("overlap", overlap, get_args(Overlap))):
        if value not in (None, *choices):
            raise UserError(f"{option} is one of {', '.join(choices)}, not {value!r}.")
    is_path = isinstance(table, str | os.PathLike)
    request = BuildRequest(
        benchmark=benchmark, biases=_listed(biases) or None, source=_path(source), mirror=mirror,
        labels_only=labels_only, partial=partial, ids=_path(ids), target=target, guiding=_listed(guiding),
        seed=seed, table=_path(table) if is_path else None, folder=_path(folder), image=image,
        cut=_cuts(cut), unknown=_listed(unknown), known=_listed(known), drop_classless=drop_classless,
        in_memory=None if is_path else table,
        fit=fit, person=person, overlap=overlap, select_on_test=select_on_test, name=name, replace=replace,
    )  # fmt: skip
    return build_and_save(request, resolve_root(root)).record.name


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _listed(given: object) -> str | None:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return ",".join(map(str, given))
    return None if given is None else str(given)


def _cuts(given: Mapping[str, Any] | str | None) -> tuple[str, ...]:
    if isinstance(given, str):
        return tuple(given.split())
    return tuple(f"{column}={_listed(rule) or NO_CUT}" for column, rule in (given or {}).items())
