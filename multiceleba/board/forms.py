"""The leaderboard's forms: whole for reading, or only its ranking for a paper or a spreadsheet."""

import logging
from collections.abc import Callable
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba._util.text import paragraphs, table
from multiceleba.board.page import format_html
from multiceleba.board.ranking import Leaderboard
from multiceleba.board.tables import ranking, records, sections, title
from multiceleba.reports import results
from multiceleba.reports.latex import format_latex
from multiceleba.reports.saving import FIGURES, ending_of, save_results, save_text

log = logging.getLogger(__name__)
_PAGES = {".txt": "terminal", ".md": "markdown", ".html": "html", ".htm": "html"}
_BY_ENDING = _PAGES | {".tex": "latex", ".csv": "csv"} | dict.fromkeys(FIGURES, "figure")


def form_of(path: Path) -> str:
    return _BY_ENDING[ending_of(path, _BY_ENDING)]


def format_board(board: Leaderboard, form: str) -> str:
    if form in ("latex", "csv"):
        _require_entries(board)
        return format_latex(ranking(board)) if form == "latex" else results.format_csv(records(board))
    whole: dict[str, Callable[[Leaderboard], str]] = {
        "terminal": _format_terminal,
        "markdown": _format_markdown,
        "html": format_html,
    }
    return whole[form](board)


def save_board(board: Leaderboard, form: str, path: Path) -> None:
    if form == "figure":
        _require_entries(board)
        save_results(ranking(board), path)
    else:
        save_text(format_board(board, form), path)


def format_check(board: Leaderboard) -> str:
    metric = board.record.metric
    passed = [
        [s.entry.title, "ok", f"{metric} {s.report[metric]:.1f} over {s.report.runs} seeds"]
        for s in board.standings
    ]
    refused = [[name, "REFUSED", reason] for name, reason in board.refused.items()]
    return table(["entry", "check", f"on {board.record.title}"], sorted(passed) + refused)


def _require_entries(board: Leaderboard) -> None:
    """These forms have no place for what is not ranked."""
    for name, reason in board.refused.items():
        log.warning("%s is not ranked. %s", name, reason)
    if not board.tracks:
        raise UserError(
            f"{board.record.title} has no ranked entry. Make one with `multiceleba leaderboard add`."
        )


def _format_terminal(board: Leaderboard) -> str:
    blocks = [title(board)]
    for section in sections(board):
        blocks += [
            f"== {section.title} ==",
            *map(results.format_text, section.tables),
            "\n".join(section.notes),
        ]
    return paragraphs(*blocks)


def _format_markdown(board: Leaderboard) -> str:
    blocks = [f"# {title(board)}"]
    for section in sections(board):
        blocks += [f"## {section.title}", "\n".join(f"- {note}" for note in section.notes)]
        blocks += map(results.format_markdown, section.tables)
    return paragraphs(*blocks)
