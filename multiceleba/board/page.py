"""The leaderboard as one self-contained, sortable page."""

import math

from multiceleba.board.ranking import Leaderboard
from multiceleba.board.tables import sections, title
from multiceleba.reports.pages import render
from multiceleba.reports.results import cell_text
from multiceleba.scoring.estimates import Estimate


def format_html(board: Leaderboard) -> str:
    return render(
        "board/page.html",
        title=title(board),
        record=board.record,
        sections=sections(board),
        cell_text=cell_text,
        ticks=_ticks([standing.report.metrics[board.record.metric] for standing in board.standings]),
    )


def _ticks(estimates: list[Estimate]) -> range:
    """One axis for all tracks' plots, so that they can be compared by eye."""
    low = math.floor(min((estimate.low for estimate in estimates), default=0) / 10)
    high = math.ceil(max((estimate.high for estimate in estimates), default=100) / 10)
    step = 20 if high - low > 5 else 10
    start = 10 * min(low, high - 1) // step * step
    return range(start, 10 * high + step, step)
