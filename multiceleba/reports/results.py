"""A table of results, and its forms as text, Markdown and CSV. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from multiceleba._util.delimited import inert_text
from multiceleba._util.text import paragraphs, printable, table
from multiceleba.scoring.estimates import Estimate
from multiceleba.scoring.report import format_spread

Cell = str | int | float | Estimate | None
"""A `str` is always text, so give numbers as numbers. `None` leaves the cell empty."""


@dataclass(frozen=True)
class Results:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    grouped: bool = False
    """The first column, such as a track or a benchmark, becomes a heading above the rows that share it."""
    label: str = "method"
    """The column that names a row in a figure."""
    plotted: Sequence[str] = ()
    """The columns of `Estimate`s that a figure shows. By default all."""

    def columns_of(self, *kinds: type) -> list[int]:
        return [i for i in range(len(self.header)) if any(isinstance(row[i], kinds) for row in self.rows)]

    @property
    def numbers(self) -> list[int]:
        return self.columns_of(int, float, Estimate)

    def groups(self) -> list[Results]:
        """A table for each heading, which is its title. Without headings there is one, with no title."""
        if not self.grouped or not self.rows:
            return [replace(self, title="", notes=(), grouped=False)]
        groups: dict[str, list[Sequence[Cell]]] = {}
        for heading, *cells in self.rows:
            groups.setdefault(cell_text(heading), []).append(cells)
        return [Results(name, self.header[1:], rows, label=self.label) for name, rows in groups.items()]


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        return format_spread(cell)
    return "" if cell is None else f"{cell:g}" if isinstance(cell, float) else printable(cell)


def format_text(results: Results) -> str:
    parts = [
        (group.title, table(group.header, [list(map(cell_text, row)) for row in group.rows], group.numbers))
        for group in results.groups()
    ]
    notes = "\n".join(map(printable, results.notes))
    return paragraphs(printable(results.title), *(text for part in parts for text in part), notes)


def format_markdown(results: Results) -> str:
    blocks = [results.title and f"### {_literal(results.title)}"]
    for group in results.groups():
        numbers = group.numbers
        rule = ["---:" if column in numbers else "---" for column in range(len(group.header))]
        header, *rows = ([_literal(cell_text(cell)) for cell in row] for row in (group.header, *group.rows))
        lines = (f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
        blocks += [group.title and f"#### {_literal(group.title)}", "\n".join(lines)]
    return paragraphs(*blocks, "\n".join(f"- {_literal(note)}" for note in results.notes))


def format_csv(results: Results) -> str:
    """Unrounded. An estimate takes four columns: `NAME`, `NAME_std`, `NAME_low` and `NAME_high`."""
    estimates = results.columns_of(Estimate)
    header = [
        name + ending
        for column, name in enumerate(results.header)
        for ending in (("", "_std", "_low", "_high") if column in estimates else ("",))
    ]
    lines: list[Sequence[Cell]] = [header]
    for row in results.rows:
        line: list[Cell] = []
        for column, cell in enumerate(row):
            if isinstance(cell, Estimate):
                line += [cell.value, cell.std, cell.low, cell.high]
            else:
                line += [cell, None, None, None] if column in estimates else [cell]
        lines.append(line)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [inert_text(printable(cell)) if isinstance(cell, str) else cell for cell in line] for line in lines
    )
    return text.getvalue().removesuffix("\n")


def _literal(text: str) -> str:
    """Escape all that could start markup, a link or a new cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$:@#!]|(?<=www)\.", r"\\\g<0>", printable(text), flags=re.IGNORECASE)
