"""An inspection as one self-contained page."""

import math

import numpy as np

from multiceleba.inspection.findings import Findings, value_name
from multiceleba.inspection.gallery import Gallery
from multiceleba.reports.pages import render

_FEWEST_ROWS = 6
_MOST_ROWS = 12
_BINS = 20


def format_html(name: str, findings: Findings, gallery: Gallery | None) -> str:
    split = findings.split
    unfolded = min(max(len(findings.found), _FEWEST_ROWS), _MOST_ROWS)
    ends = [max(-r.difference.low, r.difference.high) for r in findings.reliances[:unfolded]]
    accuracies = [cell.accuracy.value for cell in findings.cells.values()]
    return render(
        "inspection/page.html",
        title=f"Inspection of {name}",
        record=split.benchmark.record,
        split=split,
        classes=split.grouping.target.values,
        findings=findings,
        gallery=gallery,
        value_name=value_name,
        people=None if split.people is None else len(np.unique(split.people)),
        unfolded=unfolded,
        reach=20 * max(1, math.ceil(max(ends, default=0) / 20)),
        histogram=np.histogram(accuracies, _BINS, (0, 100))[0].tolist(),
    )
