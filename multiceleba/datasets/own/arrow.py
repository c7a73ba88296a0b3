"""Typed tables as text, by way of Arrow: DataFrames, Parquet, and Hugging Face data sets."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import ExifTags, Image

from multiceleba._util.errors import UserError
from multiceleba.sources.embedded import BATCH_ROWS, Batches, holds_images

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_NARROWEST = (8,)  # An array of boxes or points is narrower.
_ORIENTATION = ExifTags.Base.Orientation


@dataclass(frozen=True, eq=False)
class Rows:
    table: pd.DataFrame
    """Text, with NaN for an empty cell. Values that have an order of their own are an ordered category."""
    images: Mapping[str, Batches]
    """For each column with images inside, a way to read it. The table has their files' names, if any."""


def batches_of(data_set: Any) -> Iterator[pa.RecordBatch]:
    """In its own order, after any `select` or `shuffle`, and with no image decoded."""
    for table in data_set.with_format("arrow").iter(BATCH_ROWS):
        yield from table.replace_schema_metadata(data_set.features.arrow_schema.metadata).to_batches()


def as_arrow(frame: pd.DataFrame) -> pa.Table:
    frame = frame.reset_index(drop=not set(frame.index.names) - {None, *frame.columns})
    columns = []
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):  # Such as the intervals from `pd.cut`.
            column = column.cat.rename_categories(str)
        if column.dtype == object and any(map(_is_picture, column.dropna().head(1))):
            column = column.map(partial(_as_file, column=str(name)), na_action="ignore")
        try:
            columns.append(pa.array(column))
        except pa.ArrowException, OverflowError:  # It mixes numbers and words, or holds paths.
            columns.append(pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True))
    return pa.table(columns, [str(name) for name in frame.columns])


def _is_picture(cell: object) -> bool:
    return isinstance(cell, Image.Image) or (isinstance(cell, np.ndarray) and cell.shape[1:] >= _NARROWEST)


def _as_file(cell: Any, column: str) -> dict[str, Any]:
    """As Hugging Face holds an image. No pixel changes, and its orientation and colours are kept."""
    file = io.BytesIO()
    try:
        image = cell if isinstance(cell, Image.Image) else Image.fromarray(cell)
        kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
        tags = Image.Exif()
        tags[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
        image.save(file, kind, exif=tags, compress_level=1)
    except (AttributeError, TypeError, ValueError, OSError) as error:
        raise UserError(
            f"{column} has a cell that is no image ({error}). Give PIL images, or arrays of uint8 shaped "
            "(height, width) or (height, width, 3). Leave the column out if it holds something else."
        ) from error
    return {"bytes": file.getvalue(), "path": os.fsdecode(getattr(cell, "filename", ""))}


def from_arrow(batches: Batches, origin: str) -> Rows:
    texts, inside = [], set()
    orders: dict[str, dict[str, str]] = defaultdict(dict)
    for batch in batches():
        names, columns = [], []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if holds_images(column.type):
                is_struct = pa.types.is_struct(column.type)
                fields = {f.name: column.field(f.name) for f in column.type} if is_struct else {}
                if fields.get("bytes", column).null_count < len(column):
                    inside.add(name)
                column = fields.get("path", pa.nulls(len(column)))
            with suppress(pa.ArrowException):  # Lists and the like are no labels.
                columns.append(column.cast(pa.string()))
                names.append(name)
        texts.append(pa.record_batch(columns, names))
        for name, meanings in _ordered_values(batch):
            orders[name] |= meanings
    if not sum(map(len, texts)):
        raise UserError(f"{origin} has no rows.")
    table = pa.Table.from_batches(texts).to_pandas()
    for name, meanings in orders.items():
        table[name] = pd.Categorical(table[name].map(meanings), list(meanings.values()), ordered=True)
    return Rows(table, dict.fromkeys(sorted(inside), batches))


def _ordered_values(batch: pa.RecordBatch) -> Iterator[tuple[str, dict[str, str]]]:
    """For each ordered category and Hugging Face `ClassLabel`, what its stored values stand for."""
    info = json.loads((batch.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    for field, column in zip(batch.schema, batch.columns, strict=True):
        feature = info.get("features", {}).get(field.name)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            yield field.name, {str(number): value for number, value in enumerate(feature["names"])}
        elif pa.types.is_dictionary(field.type) and field.type.ordered:
            with suppress(pa.ArrowException):
                yield field.name, {value: value for value in column.dictionary.cast(pa.string()).to_pylist()}
