"""The benchmarks that a sweep runs over."""

from collections.abc import Sequence
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.datasets import published
from multiceleba.datasets.building import build_and_save
from multiceleba.datasets.request import BuildRequest


def open_benchmarks(names: Sequence[str], shares: Sequence[str], root: Path) -> list[Benchmark]:
    if not names or (shares and len(names) > 1):
        raise UserError("Name one --benchmark with --guiding, or else one or more.")
    named = [store.load(name, root) for name in names]
    opened = [_with_shares(named[0], text, root) for text in shares] or named
    return list({benchmark.record.name: benchmark for benchmark in opened}.values())


def _with_shares(model: Benchmark, text: str, root: Path) -> Benchmark:
    """One like `model`, which is built unless it is there."""
    record = model.record
    if not record.data_set or not (usual := published.find(record.data_set).guiding):
        raise UserError(
            f"--guiding is for data sets of digits, such as colored-mnist. For {record.name}, make "
            "each with `multiceleba build --guiding P --name NAME`, and sweep with --benchmark A,B."
        )
    source = record.provenance.source
    request = BuildRequest(
        record.data_set,
        source=Path(source) if source else None,
        guiding=text,
        select_on_test=record.selects_on_test,
    )
    shares = request.shares or ()
    wanted = (
        record.data_set,
        shares * len(usual) if len(shares) == 1 else shares,
        record.selects_on_test,
        False,
    )
    for other in (record, *store.records(root)):
        if (
            other.images
            and (other.data_set, other.provenance.guiding, other.selects_on_test, other.partial) == wanted
        ):
            return store.load(other.name, root)
    return store.load(build_and_save(request, root).record.name, root)
