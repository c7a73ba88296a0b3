"""Reading a prediction file of any format into a table, without yet judging its content."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from multiceleba._util.delimited import read_table
from multiceleba._util.errors import UserError
from multiceleba._util.files import check_size, read_limited
from multiceleba.predictions.columns import is_known_column, is_score

MAX_BYTES = 256 << 20
"""The size limit, before and after decompression."""
_REFUSED = {
    ".xlsx": "a spreadsheet", ".xls": "a spreadsheet", ".ods": "a spreadsheet",
    ".pkl": "a pickle", ".pickle": "a pickle", ".pt": "a pickle", ".pth": "a pickle",
    ".npz": "an archive", ".zip": "an archive",
}  # fmt: skip


def read_predictions(path: Path) -> pd.DataFrame:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _REFUSED:
        raise UserError(
            f"{path} is {_REFUSED[suffix]}, which is not read. Save it as CSV, Parquet, JSON or .npy."
        )
    try:
        data = read_limited(path, MAX_BYTES)
        if suffix in (".parquet", ".pq"):
            return as_table(_parquet(data, path))
        if suffix == ".npy":
            return as_table(_npy(data))
        if suffix in (".json", ".jsonl", ".ndjson"):
            return as_table(_json(data, lines=suffix != ".json"))
        return read_table(data, str(path), is_known_column)
    except UserError:
        raise
    except (ValueError, TypeError, EOFError, OverflowError, RecursionError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read as a {suffix} file: {error}") from error


def as_table(predictions: Any) -> pd.DataFrame:
    """Turn a frame, series, mapping, tensor, array or list into a table. An index becomes a column."""
    is_array = isinstance(predictions, np.ndarray) or hasattr(predictions, "detach")
    predictions = _without_tensors(predictions)
    if isinstance(predictions, pd.Series) and not is_score(str(predictions.name)):
        predictions = predictions.rename(0)  # Its name is an accident of how it was computed.
    if isinstance(predictions, dict):
        is_flat = not any(np.ndim(value) or isinstance(value, dict) for value in predictions.values())
        by_column = not is_flat and any(is_known_column(str(key)) for key in predictions)
        if is_flat:
            predictions = pd.Series(predictions)
        else:
            predictions = pd.DataFrame.from_dict(predictions, orient="columns" if by_column else "index")
    elif not isinstance(predictions, pd.Series | pd.DataFrame) and np.ndim(predictions) not in (1, 2):
        raise UserError(f"Predictions need one row for each image, not the shape {np.shape(predictions)}.")
    table = pd.DataFrame(predictions)
    if is_array and _are_logits(table.to_numpy()):
        return table.add_prefix("logit_")
    for name in [
        name for name in table.columns if is_score(name) and len(table) and np.ndim(table[name].iloc[0]) == 1
    ]:
        spread = pd.DataFrame(table[name].tolist(), index=table.index)  # A list of scores in each row.
        table = pd.concat([table.drop(columns=name), spread.add_prefix(f"{name}_")], axis="columns")
    if table.index.name is None and table.index.equals(pd.RangeIndex(len(table))):
        return table
    return table.reset_index(names=[name or "" for name in table.index.names], allow_duplicates=True)


def _are_logits(values: np.ndarray) -> bool:
    """A network's logits can all be positive. In a text file, such columns might be anything."""
    if values.dtype.kind != "f" or values.shape[1] < 2 or not np.isfinite(values).all():
        return False
    return bool((values % 1 != 0).any(axis=0).all() and ((values < 0) | (values > 1.001)).any())


def _without_tensors(value: Any) -> Any:
    if isinstance(value, dict):  # A matrix under one name becomes a list of rows.
        return {
            k: v.tolist() if getattr(v, "ndim", 0) == 2 else _without_tensors(v) for k, v in value.items()
        }
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return list(map(_without_tensors, value))
    return value.tolist() if hasattr(value, "detach") else value  # As lists, since NumPy has no bfloat16.


def _parquet(data: bytes, path: Path) -> pd.DataFrame:
    file = pq.ParquetFile(io.BytesIO(data))
    about = file.metadata
    stored = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    check_size(max(stored, 8 * about.num_rows * about.num_columns), MAX_BYTES, path)
    return file.read().to_pandas()


def _npy(data: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(data), allow_pickle=False)
    except MemoryError as error:
        raise ValueError("its header claims more data than the file has") from error


def _json(data: bytes, lines: bool) -> Any:
    text = data.decode("utf-8-sig")
    if lines or text.count("}\n{") + text.count("}\r\n{"):
        return [json.loads(line) for line in text.splitlines() if line.strip()]
    value = json.loads(text, object_pairs_hook=_without_repeats)
    if isinstance(value, dict) and "data" in value:  # pandas' "split" and "table" layouts
        return pd.DataFrame(value["data"], index=value.get("index"), columns=value.get("columns"))
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = pd.Index([key for key, _ in pairs])
        raise ValueError(
            f"{len(pairs) - len(mapping):,} of its keys repeat, such as {keys[keys.duplicated()][0]}"
        )
    return mapping
