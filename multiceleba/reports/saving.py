"""Writing a table of results in the form that the file's ending names."""

from collections.abc import Collection
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba._util.files import write_atomically
from multiceleba.reports.latex import format_latex
from multiceleba.reports.results import Results, format_csv, format_markdown, format_text
lazy from multiceleba.reports.comparison import comparison_figure

TABLES = {".txt": format_text, ".md": format_markdown, ".tex": format_latex, ".csv": format_csv}
FIGURES = (".png", ".pdf", ".svg")
ENDINGS = (*TABLES, *FIGURES)


def ending_of(path: Path, known: Collection[str] = ENDINGS) -> str:
    """Call it before a long job, so that a wrong name costs nothing."""
    if (ending := path.suffix.lower()) not in known:
        raise UserError(f"The ending of {path} names no format. End it in one of {', '.join(known)}.")
    return ending


def save_results(results: Results, path: Path) -> None:
    if (ending := ending_of(path)) in FIGURES:
        write_atomically(path, comparison_figure(results, ending[1:]))
    else:
        save_text(TABLES[ending](results), path)


def save_text(text: str, path: Path) -> None:
    # Without a byte order mark, Excel takes a CSV file for the system's own encoding.
    needs_mark = path.suffix.lower() == ".csv" and not text.isascii()
    write_atomically(path, f"{text}\n".encode("utf-8-sig" if needs_mark else "utf-8"))
