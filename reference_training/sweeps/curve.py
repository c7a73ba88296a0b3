"""A sweep over several benchmarks as a figure: a line for each method."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from multiceleba.benchmark.record import Record
from multiceleba.reports.plots import STYLE, figure_bytes
from multiceleba.reports.results import Results
from multiceleba.scoring.estimates import Estimate


def curve_figure(results: Results, records: Sequence[Record], kind: str) -> bytes:
    """`results` has a group of rows for each record. `kind` is png, pdf or svg."""
    groups, (label, ticks) = results.groups(), _axis(records)
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(2 + 4.5 * len(results.plotted), 4), layout="constrained")
        for axes, metric in zip(
            figure.subplots(1, len(results.plotted), squeeze=False)[0], results.plotted, strict=True
        ):
            column, lines = groups[0].header.index(metric), []
            for number, rows in enumerate(zip(*(group.rows for group in groups), strict=True)):
                cells = (row[column] for row in rows)
                value, low, high = np.transpose(
                    [(c.value, c.low, c.high) if isinstance(c, Estimate) else [np.nan] * 3 for c in cells]
                )
                lines += axes.plot(value, marker="os^"[number // 10 % 3], color=f"C{number}")
                axes.fill_between(range(len(ticks)), low, high, color=f"C{number}", alpha=0.15, linewidth=0)
            slant = {"rotation": 25, "ha": "right"} if len("".join(ticks)) > 40 else {}
            axes.set_xticks(range(len(ticks)), ticks, **slant)
            axes.set(xlabel=label, ylabel=f"test {metric} (%), with 95% interval")
            axes.grid(alpha=0.25)
        figure.legend(
            lines, [str(row[0]) for row in groups[0].rows], loc="outside right center", frameon=False
        )
        if label != "benchmark":
            figure.suptitle(records[0].title.replace(records[0].name, records[0].data_set or "", 1))
        return figure_bytes(figure, kind)


def _axis(records: Sequence[Record]) -> tuple[str, list[str]]:
    """Guiding shares, if those tell the benchmarks apart and no mark in a title would be lost."""
    shares = [record.provenance.guiding or () for record in records]
    kinds = {
        (record.data_set, record.target.name, record.title.removeprefix(record.name)) for record in records
    }
    if len(kinds) == 1 and all(shares) and len(set(shares)) == len(shares):
        return "guiding share", [", ".join(f"{share:g}" for share in dict.fromkeys(each)) for each in shares]
    return "benchmark", [record.title for record in records]
