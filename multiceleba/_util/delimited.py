"""Text tables as people save them: any separator, a title above the header, empty rows."""

import csv
import io
from collections.abc import Callable
from itertools import islice

import pandas as pd
lazy from bs4 import UnicodeDammit

from multiceleba._util.errors import UserError
from multiceleba._util.files import is_web_page
from multiceleba._util.names import as_number, fold

_SEPARATORS = (",", "\t", ";", "|", " ")
_LINES_INSPECTED = 50
_FORMULA_STARTS = ("=", "+", "-", "@")


def read_table(
    data: bytes, origin: str, is_column_name: Callable[[str], bool], *, as_text: bool = True
) -> pd.DataFrame:
    """Parse a table whose header is the line with the most known column names.

    `is_column_name` is given folded names. Without such a line, columns are numbered from 0.
    Empty rows are dropped, as are columns with neither name nor content. Empty cells are NaN.
    """
    data = decode_text(data, origin).encode()
    stream = io.TextIOWrapper(io.BytesIO(data), "utf-8")  # StringIO would take four bytes a character.
    # NumPy writes its header as a comment.
    head = [line.removeprefix("# ") for line in islice(stream, _LINES_INSPECTED)]
    separator = max(_SEPARATORS, key=lambda candidate: _fit(_split(head, candidate), is_column_name))
    rows = _split(head, separator)
    header = _header_line(rows, is_column_name)
    first = _first_full_line(rows) if header is None else header + 1
    if not any(map(any, rows[first:])):
        raise UserError(f"{origin} has no rows.")

    stream.seek(0)
    for _ in range(first):  # pandas' `skiprows` counts records, and a title cell may span lines.
        stream.readline()
    names = [] if header is None else rows[header]
    width = max(len(row) for row in [names, *rows[first:]])
    try:
        table = pd.read_csv(
            stream,
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            dtype=str if as_text else None,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            low_memory=False,
        ).dropna(how="all")
    except pd.errors.ParserError as error:
        raise UserError(f"{origin} does not have the same columns in every data row: {error}") from error
    return _name_columns(table.reset_index(drop=True), names, origin)


def inert_path(path: str) -> str:
    """The same relative path, spelt so that a spreadsheet does not take it for a formula."""
    return f"./{path}" if path.lstrip().startswith(_FORMULA_STARTS) else path


def inert_text(text: str) -> str:
    """The same for any other text. A number such as -1 is no formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and as_number(text) is None else text


def decode_text(data: bytes, origin: str) -> str:
    if is_web_page(data):
        raise UserError(f"{origin} is a web page, as a failed download leaves behind. Download it again.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{origin} is a spreadsheet or an archive, which is not read. Save it as CSV.")
    text = data.decode() if data.isascii() else _in_any_encoding(data)
    if "\0" in text:
        raise UserError(f"{origin} is not text (it has zero bytes). Save it as CSV in UTF-8.")
    return text


def _in_any_encoding(data: bytes) -> str:
    """By its byte order mark, else as UTF-8, else as Windows-1252."""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    lines = [line[: csv.field_size_limit() - 1] for line in lines]
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def _header_line(rows: list[list[str]], is_column_name: Callable[[str], bool]) -> int | None:
    known = [_known_names(row, is_column_name) for row in rows]
    return known.index(max(known)) if any(known) else None


def _known_names(row: list[str], is_column_name: Callable[[str], bool]) -> int:
    return sum(map(is_column_name, set(map(fold, row))))


def _fit(rows: list[list[str]], is_column_name: Callable[[str], bool]) -> tuple[int, int]:
    """How well a separator explains the lines: first by the names in a header that they fit."""
    header = _header_line(rows, is_column_name)
    if header is not None:
        excess = [len(row) - len(rows[header]) for row in rows[header + 1 :] if any(row)]
        if 2 * (excess.count(0) + excess.count(1)) >= len(excess):
            return _known_names(rows[header], is_column_name), excess.count(0)
    return 0, sum(len(row) > 1 for row in rows)


def _first_full_line(rows: list[list[str]]) -> int:
    """Without a header, the table starts at the first line that is filled like the last."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = max(filter(None, filled), key=filled.count, default=0)
    return filled.index(usual) if filled else 0


def _name_columns(table: pd.DataFrame, names: list[str], origin: str) -> pd.DataFrame:
    filled = table.notna().any().to_numpy()
    if not names:
        return table.loc[:, filled].set_axis(range(filled.sum()), axis="columns")
    unnamed = len(filled) - len(names)
    if unnamed == 1 and table.iloc[:, -1].notna().mean() > 0.5:  # R and CelebA do not name the first column.
        names = ["", *names]
    elif filled[len(names) :].any():
        row = table.index[table.iloc[:, len(names) :].notna().any(axis="columns")][0] + 1
        raise UserError(f"{origin} has {len(names)} names in its header, and more values in data row {row}.")
    else:
        names = names + [""] * unnamed
    table = table.set_axis(names, axis="columns")
    return table.loc[:, [bool(name) or used for name, used in zip(names, filled, strict=True)]]
