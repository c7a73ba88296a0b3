"""One module per published data set, each with a `DATA_SET`. A new file here is a new benchmark."""

from importlib import import_module

from multiceleba._util.names import module_summaries
lazy from multiceleba.datasets.data_set import DataSet


def summaries() -> dict[str, str]:
    return module_summaries(__file__)


def find(name: str) -> DataSet:
    return import_module(f"{__name__}.{name.replace('-', '_')}").DATA_SET
