"""Arrays, lists, tensors and pandas' objects as columns whose rows belong together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError

_AS_ARRAYS = "If they are in one order already, pass each with `.to_numpy()`."


def side_by_side(given: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """A frame for each argument, in one order of rows. Pandas' objects are matched by their index."""
    parts = {
        (name, key): column
        for name, value in given.items()
        for key, column in (value.items() if isinstance(value, Mapping) else [(None, value)])
    }
    frames = {(name, key): _frame(part, name, key) for (name, key), part in parts.items()}
    first = next(iter(frames.values()))
    for (name, key), frame in frames.items():
        if len(frame) != len(first):
            place = name if key is None else f"{name}[{key!r}]"
            raise UserError(
                f"`{next(iter(given))}` has {len(first):,} rows, and `{place}` {len(frame):,}. "
                "Each needs a row for each example."
            )
    indexes = [part.index for part in parts.values() if isinstance(part, pd.Series | pd.DataFrame)]
    if not all(index.equals(indexes[0]) for index in indexes):
        _require_matching(indexes, has_plain=len(indexes) < len(parts))
        frames = {place: frame.reindex(first.index) for place, frame in frames.items()}
    rows = pd.RangeIndex(len(first))
    joined = {name: [pd.DataFrame(index=rows)] for name in given}
    for (name, _), frame in frames.items():
        joined[name].append(frame.set_axis(rows))
    return {name: pd.concat(own, axis="columns") for name, own in joined.items()}


def _require_matching(indexes: list[pd.Index], has_plain: bool) -> None:
    first = indexes[0]
    # An index that only counts was perhaps never meant to name rows, as in `pd.Series(model.predict(x))`.
    if has_plain or any(index.equals(pd.RangeIndex(len(first))) for index in indexes):
        raise UserError(
            f"The indexes differ, so rows could be matched by index or by position. {_AS_ARRAYS} "
            "Otherwise put them in one order with `.loc`."
        )
    if not all(index.is_unique and index.isin(first).all() for index in indexes):
        raise UserError(f"The indexes do not name the same rows, once each. {_AS_ARRAYS}")


def _frame(value: Any, name: str, key: Any) -> pd.DataFrame:
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [item.tolist() for item in value]
    if hasattr(value, "detach"):  # A tensor. NumPy has no bfloat16.
        value = (value.double() if value.is_floating_point() else value).numpy(force=True)
    if not isinstance(value, list | tuple | pd.DataFrame | pd.Series | pd.Index | pd.Categorical):
        value = np.asarray(value)
    if getattr(value, "ndim", 1) not in (1, 2) or not len(value):
        raise UserError(f"`{name}` needs a row for each example, not the shape {np.shape(value)}.")
    frame = pd.DataFrame(list(value) if isinstance(value, tuple) else value)
    frame = frame.astype(
        {c: float for c, kind in frame.dtypes.items() if str(kind) == "float16"}
    )  # No index takes those.
    if key is None:
        return frame
    if frame.shape[1] != 1:
        raise UserError(f"`{name}[{key!r}]` needs one value for each example.")
    return frame.set_axis([key], axis="columns")
