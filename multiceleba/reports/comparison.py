"""A table of results as a figure: a dot and its interval for each row, in a panel for each metric."""

import textwrap

import matplotlib as mpl
from matplotlib.figure import Figure

from multiceleba._util.errors import UserError, printable
from multiceleba.reports.plots import STYLE, figure_bytes
from multiceleba.reports.results import Results, cell_text
from multiceleba.scoring.estimates import Estimate

_LABEL_LENGTH = 90
_INCHES_A_LINE, _INCHES_A_PANEL, _INCHES_A_LETTER = 0.24, 2.6, 0.07


def comparison_figure(results: Results, kind: str) -> bytes:
    """`kind` is png, pdf or svg."""
    scored = [results.header[column] for column in results.columns_of(Estimate)]
    metrics = [name for name in results.plotted or scored if name in scored]
    if not metrics:
        raise UserError("There are no scores to draw yet.")
    groups = results.groups()
    headings: dict[int, str] = {}
    labels: dict[int, str] = {}
    rows = {}
    for number, group in enumerate(groups):
        if group.title:
            headings[len(headings) + len(labels)] = group.title
        for row in group.rows:
            line, cells = len(headings) + len(labels), dict(zip(group.header, row, strict=True))
            label = cell_text(cells.get(results.label, row[0]))
            labels[line] = label if len(label) <= _LABEL_LENGTH else f"{label[: _LABEL_LENGTH - 1]}…"
            rows[line] = f"C{number}", cells
    lines = len(headings) + len(labels)
    width = _INCHES_A_PANEL * max(len(metrics), 2) + _INCHES_A_LETTER * max(map(len, labels.values()))
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(width, 1.2 + _INCHES_A_LINE * lines), layout="constrained")
        panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
        for axes, metric in zip(panels, metrics, strict=True):
            for line, (colour, cells) in rows.items():
                if isinstance(score := cells[metric], Estimate):
                    axes.plot([score.low, score.high], [line, line], color=colour)
                    axes.plot(score.value, line, "o", color=colour, markersize=5)
            axes.set(xlabel=f"{printable(metric)} (%), with 95% interval", ylim=(lines - 0.4, -0.6))
            axes.tick_params(axis="y", length=0)
            axes.spines["left"].set_visible(False)
            axes.grid(alpha=0.25)
        panels[0].set_yticks(list(labels), list(labels.values()))
        for line, heading in headings.items():  # On the figure, so that a heading can cross the panels.
            place = mpl.transforms.blended_transform_factory(figure.transFigure, panels[0].transData)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            figure.text(0.01, line, heading, transform=place, va="center", weight="bold", bbox=backing)
        figure.suptitle(textwrap.fill(printable(results.title), int(width * 10)))
        return figure_bytes(figure, kind)
