"""The leaderboard as one self-contained, sortable page."""

import math

import jinja2

from multiceleba._util.text import printable
from multiceleba.board.ranking import Leaderboard
from multiceleba.board.tables import sections, shown_metrics, title
from multiceleba.scoring.estimates import Estimate


def format_html(board: Leaderboard) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("multiceleba", "board"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    template = environment.get_template("page.html")
    reports = [standing.report for track in board.tracks.values() for standing in track]
    plotted = shown_metrics(reports[0])[:2] if reports else []
    return template.render(
        title=title(board),
        record=board.record,
        sections=sections(board),
        plotted=plotted,
        ticks=_ticks([report.metrics[name] for report in reports for name in plotted]),
    )


def _ticks(estimates: list[Estimate]) -> range:
    """One axis for all tracks' plots, so that they can be compared by eye."""
    low = math.floor(min((estimate.low for estimate in estimates), default=0) / 10)
    high = math.ceil(max((estimate.high for estimate in estimates), default=100) / 10)
    return range(10 * min(low, high - 1), 10 * high + 1, 10)
