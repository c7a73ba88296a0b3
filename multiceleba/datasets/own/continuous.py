"""Cutting a measurement, such as age, into bands."""

import logging
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba._util.names import as_number, listed
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.record import KEPT_PREFIX, Attribute, Record
from multiceleba.benchmark.splits import TRAIN, VAL
from multiceleba.datasets.own.labels import MAX_VALUES

log = logging.getLogger(__name__)
NO_CUT = "none"
_AT_THE_MEDIAN = "q2"
_MOST_GRADES = 10
_ENOUGH_NUMBERS = 20
_CODE_WORDS = {"id", "code", "no", "nr", "site", "hospital", "centre", "center", "scanner", "camera"}


def usual_cut(column: pd.Series) -> str:
    """Many numbers are a measurement, unless they look like codes: `site_id`, `007`, or 0, 1, 2, ..."""
    spellings = list(column.dropna().unique())
    numbers = {as_number(text) for text in spellings} - {None}
    if len(numbers) <= max(_MOST_GRADES, len(spellings) / 2):
        return NO_CUT
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name)).lower())
    are_codes = (
        bool(_CODE_WORDS.intersection(words[-1:]))
        or any(re.match(r"0\d", text) for text in spellings)
        or any(numbers == set(range(first, first + len(numbers))) for first in (0, 1))
    )
    return NO_CUT if are_codes and "age" not in words else _AT_THE_MEDIAN


def numbers_in(column: pd.Series) -> np.ndarray:
    rows, spellings = pd.factorize(column)
    numbers = [as_number(text) for text in spellings]
    if None in numbers:
        raise UserError(
            f"{column.name} is to be cut into bands, and {spellings[numbers.index(None)]!r} is not a number. "
            f"Correct it, list it in --unknown, or keep each value apart with --cut '{column.name}={NO_CUT}'."
        )
    return np.array([*numbers, np.nan])[rows]


def exact_column(attribute: Attribute) -> str:
    return f"{KEPT_PREFIX}{attribute.name}_exact"


def cut(attribute: Attribute, numbers: np.ndarray, splits: np.ndarray) -> tuple[Attribute, np.ndarray]:
    """At edges such as `40,60`, or at quantiles such as `q4`. An edge belongs to the band above it."""
    original, rule, is_known = attribute.original_name, attribute.cut, ~np.isnan(numbers)
    if quantiles := re.fullmatch(r"q(\d{1,3})", rule.lower()):
        edges = _quantile_edges(_earliest(numbers[is_known], splits[is_known]), int(quantiles[1]))
    else:
        edges = [np.nan if (edge := as_number(text)) is None else edge for text in listed(rule)]
    if not 0 < len(edges) < MAX_VALUES or not (np.diff([-np.inf, *edges]) > 0).all():
        raise UserError(
            f"{original} cannot be cut at {rule!r}. Give rising edges such as {original}=40,60, or for a "
            f"column of several numbers quantiles such as {original}=q4."
        )
    shown = [repr(edge).removesuffix(".0") for edge in edges]
    between = (f"{low}<={original}<{high}" for low, high in pairwise(shown))
    values = (f"{original}<{shown[0]}", *between, f"{original}>={shown[-1]}")
    codes = np.where(is_known, np.searchsorted(edges, numbers, "right"), UNKNOWN).astype(np.int16)
    if len(np.unique(codes[is_known])) < 2:
        raise UserError(
            f"Cut at {rule}, all of {original} is in one band. Give other edges, or {original}=q2."
        )
    return replace(attribute, values=values), codes


def with_final_bands(record: Record, table: pd.DataFrame) -> tuple[Record, pd.DataFrame]:
    """Splits are drawn by bands, and quantiles are training's. So once there are splits, cut again."""
    attributes = []
    for attribute in record.attributes:
        if attribute.cut:
            attribute, codes = cut(
                attribute, table[exact_column(attribute)].to_numpy(), table["split"].to_numpy()
            )
            table = table.assign(**{attribute.column: codes})
            if not attribute.is_incidental:
                _report(attribute, codes)
        attributes.append(attribute)
    return replace(record, attributes=tuple(attributes)), table


def _report(attribute: Attribute, codes: np.ndarray) -> None:
    sizes = np.bincount(codes[codes != UNKNOWN], minlength=len(attribute.values))
    bands = ", ".join(f"{value} ({size:,})" for value, size in zip(attribute.values, sizes, strict=True))
    usual = "at the median (--cut chooses other edges, or none)"
    how = usual if attribute.cut == _AT_THE_MEDIAN else f"as asked, at {attribute.cut}"
    log.warning("%s is cut %s: %s.", attribute.original_name, how, bands)


def _earliest(numbers: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Training's. If those are too few, validation's too, and test's only if nothing else can be cut."""
    for last, enough in ((TRAIN, _ENOUGH_NUMBERS), (VAL, 0)):
        if len(sample := numbers[splits <= last]) >= enough and len(np.unique(sample)) > 1:
            return sample
    return numbers


def _quantile_edges(sample: np.ndarray, bands: int) -> list[float]:
    """Each is a value that occurs, and none is the lowest, so that no band is empty."""
    distinct = np.unique(sample)
    if len(distinct) < 2:
        return []
    edges = np.quantile(sample, np.arange(1, bands) / bands, method="higher")
    return np.unique(np.maximum(edges, distinct[1])).tolist()
