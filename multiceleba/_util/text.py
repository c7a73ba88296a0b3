"""Tables for a terminal or a notebook, in which users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from tabulate import tabulate

from multiceleba._util.errors import printable


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Iterable[int] = ()) -> str:
    """The columns listed in `numbers` are aligned to the right."""
    right = set(numbers)
    cells = [list(map(_shown, row)) for row in rows]
    alignment = ["right" if column in right else "left" for column in range(len(header))]
    return tabulate(
        cells, list(map(printable, header)), disable_numparse=True, colalign=alignment if cells else None
    )


class Table(NamedTuple):
    """The arguments of `table`, for one that may also be shown in a notebook."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    numbers: Sequence[int] = ()


def paragraphs(*parts: str | Table) -> str:
    return "\n\n".join(part if isinstance(part, str) else table(*part) for part in parts if part)


def html_paragraphs(*parts: str | Table) -> str:
    """For a notebook. The classes keep it from setting text between dollar signs as a formula."""
    blocks = (_html_text(part) if isinstance(part, str) else _html_table(*part) for part in parts if part)
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def _html_text(text: str) -> str:
    return "<p>" + escape(text).replace("\n", "<br>") + "</p>"


def _html_table(header: Sequence[str], rows: Sequence[Sequence[object]], numbers: Sequence[int]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        sides = ("right" if column in numbers else "left" for column in range(len(cells)))
        tagged = (
            f'<{tag} style="text-align: {side}">{escape(_shown(cell))}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f'<table style="white-space: nowrap"><thead>{line("th", header)}</thead><tbody>{body}</tbody></table>'
    )


def _shown(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else printable(cell)
