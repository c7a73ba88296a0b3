"""Plain-text tables in which users' text stays text."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from multiceleba._util.errors import printable


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Iterable[int] = ()) -> str:
    """The columns listed in `numbers` are aligned to the right."""
    right = set(numbers)
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row] for row in rows]
    alignment = ["right" if column in right else "left" for column in range(len(header))]
    return tabulate(
        cells, list(map(printable, header)), disable_numparse=True, colalign=alignment if cells else None
    )


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)
