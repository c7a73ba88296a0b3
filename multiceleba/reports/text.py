"""Plain-text tables in which users' text stays text."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate


def printable(text: object) -> str:
    """Spell out line breaks and terminal control codes, so that they do nothing."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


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
