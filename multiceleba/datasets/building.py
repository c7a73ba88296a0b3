"""From a request to a stored benchmark: which data set it means, whether that can meet it, and its name."""

import logging
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from multiceleba._util.errors import UserError, unknown_name
from multiceleba._util.names import OFFICIAL, file_safe
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.rebuild import in_place_of_earlier
from multiceleba.benchmark.record import Provenance, Record, find_attributes
from multiceleba.datasets import published
from multiceleba.datasets.data_set import DataSet
from multiceleba.datasets.own import from_table
from multiceleba.datasets.pipeline import to_benchmark
from multiceleba.datasets.request import BuildRequest

log = logging.getLogger(__name__)
_NOT_FOR_ALL = ("mirror", *from_table.DATA_SET.options)


def build_and_save(request: BuildRequest, root: Path) -> Benchmark:
    built = build(request, root)
    log.info("Saved %s", store.save(built if request.replace else in_place_of_earlier(built, root), root))
    return built


def load_or_build(name: str, root: Path) -> Benchmark:
    """A published benchmark is built unless it is there with its images. It keeps its default biases."""
    if file_safe(name) not in published.summaries():
        return store.load(name, root)
    earlier = store.load(name, root) if store.path_of(name, root).exists() else None
    if earlier and earlier.record.images:
        return earlier
    biases = ",".join(earlier.record.biases) if earlier else ""
    return build_and_save(BuildRequest(name, biases or None), root)


def build(request: BuildRequest, root: Path) -> Benchmark:
    """Mistakes in the request are found before anything is downloaded."""
    known = list(published.summaries())
    name, request = _data_set_meant(request, known)
    data_set = published.find(name) if name else from_table.DATA_SET
    request = _checked(request, data_set, name or "a table")
    if request.name != name:
        _refuse_taken(request.name, known)

    contents = data_set.read(request, root)
    record = Record(**_known_beforehand(data_set, name, request) | contents.record)
    derived = f"{record.name}-on-test" if request.select_on_test else record.name
    if not (request.name or derived) == derived == name:
        _refuse_taken(request.name or derived, known)
    record = replace(record, name=request.name or derived)
    return to_benchmark(data_set, record, contents.table, contents.find_images, request)


def _data_set_meant(request: BuildRequest, known: list[str]) -> tuple[str | None, BuildRequest]:
    """A published data set's name, or None for a table. Any other --benchmark names what is built."""
    asked, name = (given and file_safe(given) for given in (request.benchmark, request.name))
    request = replace(request, name=name, source=request.source and request.source.expanduser())
    if not request.is_own_data and asked in (None, *known):
        return asked or OFFICIAL, request
    if asked and asked not in known:
        # A misspelt data set must not become a split of CelebA.
        is_near = get_close_matches(asked.removesuffix("-on-test"), set(known) - {OFFICIAL}, cutoff=0.7)
        if is_near or not (request.is_own_data or request.target or request.guiding or request.biases):
            raise UserError(f"{unknown_name('data set', asked, known)} To name your own split, use --name.")
    if asked and name:
        raise UserError("Give a custom benchmark's name once: as --name or as --benchmark.")
    return None if request.is_own_data else OFFICIAL, replace(request, name=name or asked)


def _checked(request: BuildRequest, data_set: DataSet, name: str) -> BuildRequest:
    """With the data set's usual guiding shares filled in."""
    if request.source and request.mirror:
        raise UserError("Give either --source, a copy on disk, or --mirror, an address to download from.")
    if request.folder and (request.table or request.source or request.in_memory is not None):
        raise UserError(
            "--folder takes the classes from its subfolders. For a --table's images, use --source."
        )
    if request.seed is not None and not 0 <= request.seed < 2**32:
        raise UserError("The seed must be from 0 to 4294967295.")
    taken = (*data_set.options, "guiding") if data_set.guiding else data_set.options
    for option in _NOT_FOR_ALL:
        if getattr(request, option) != getattr(BuildRequest, option) and option not in taken:
            raise UserError(f"--{option.replace('_', '-')} does not apply to {name}, but to other data sets.")
    if data_set.target and request.biases is not None:
        find_attributes(data_set.biases, request.biases)
    if data_set.get_it and not request.source:
        raise UserError(f"{name} has no verified download. Pass your copy as --source. {data_set.get_it}")
    shares, usual = request.shares, data_set.guiding
    if usual is None:
        return request
    shares = (shares * len(usual) if len(shares) == 1 else shares) if shares else usual
    if len(shares) != len(usual) or not all(0 < share <= 1 for share in shares):
        raise UserError(f"For {name}, --guiding is like {','.join(map(str, usual))}, and at most 1.")
    return replace(request, guiding=",".join(map(str, shares)))


def _known_beforehand(data_set: DataSet, name: str | None, request: BuildRequest) -> dict[str, Any]:
    """The fields of the record that the data set's `read` need not give."""
    biases = tuple(bias.name for bias in data_set.biases)
    unusual = request.shares if request.shares != data_set.guiding else None
    return {
        "name": "-".join([name or "", *(f"{share:g}" for share in unusual or ())]),
        "target": data_set.target,
        "attributes": data_set.biases,
        "biases": biases,
        "bias_sets": (biases,) if data_set.target else (),
        "pools_values": name is not None,
        "metric": data_set.metric,
        "backbone": data_set.backbone,
        "preprocessing": replace(data_set.preprocessing, fit=request.fit or data_set.preprocessing.fit),
        "data_set": name,
        "provenance": Provenance(str(request.source.absolute()) if request.source else None, request.shares),
        "selects_on_test": request.select_on_test,
    }


def _refuse_taken(name: str | None, known: list[str]) -> None:
    if name in known:
        raise UserError(
            f"{name} is a published data set's name. This is not the standard {name}: change --name."
        )
