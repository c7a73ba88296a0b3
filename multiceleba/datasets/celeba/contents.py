"""Joining a table of CelebA's labels to a copy's images."""

from typing import Any

import pandas as pd

from multiceleba.datasets.celeba.copies import Copy
from multiceleba.datasets.data_set import Contents
from multiceleba.datasets.request import BuildRequest


def contents_of(copy: Copy, table: pd.DataFrame, record: dict[str, Any], request: BuildRequest) -> Contents:
    """Ids end as the copy's files do. With CelebA's labels, only its original JPEGs keep the usual name."""
    if request.partial or not request.labels_only:
        table = table.assign(image_id=table["image_id"].str.removesuffix(".jpg") + copy.pictures.ending)
        if record["provenance"].is_celeba:
            record = record | {"name": copy.pictures.name_for(record["name"], request.name)}
    return Contents(table, lambda: copy.pictures.find(table["image_id"].tolist()), record)
