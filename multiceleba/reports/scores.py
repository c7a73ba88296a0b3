"""Scores as terminal tables."""

from itertools import groupby

from multiceleba.errors import counted
from multiceleba.reports.text import paragraphs, printable, table
from multiceleba.scoring.estimates import Estimate
from multiceleba.scoring.scores import CellScore, Report, SettingScores

_MOST_ROWS = 64
_LOWEST_ROWS = 20
_EXAMPLES = 3


def format_spread(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.value:{sign}.1f}" + ("" if estimate.std is None else f" ± {estimate.std:.1f}")


def format_estimate(estimate: Estimate, sign: str = "") -> str:
    return f"{format_spread(estimate, sign)} [{estimate.low:{sign}4.1f}, {estimate.high:{sign}4.1f}]"


def format_report(report: Report) -> str:
    asked = report.settings[0]
    settings = sorted(report.settings, key=lambda setting: len(setting.biases))
    reliances = dict.fromkeys(name for s in settings for name in s.metrics if name.startswith("reliance_"))
    names = ["unbiased", "balanced", "C", "worst", "indist", "gap", *reliances, "clusters", "accuracy"]
    summary = [
        [
            _label(name, report),
            *(_lookup(s.metrics, s.conflicting if name == "C" else name) for s in settings),
        ]
        for name in names
    ]
    return paragraphs(
        f"{report.title}, {report.split} split: "
        f"{counted(report.images, 'image')}, {counted(report.runs, 'run')}, accuracy in %",
        table(
            ["biases", *(",".join(s.biases) or "not labelled" for s in settings)],
            [row for row in summary if any(row[1:])],
            numbers=range(1, 1 + len(settings)),
        ),
        *_cell_tables(asked),
        _interval_note(report),
    )


def format_lead(lead: dict[str, Estimate], ours: str, theirs: str) -> str:
    rows = [
        [name, format_estimate(estimate, "+"), "yes" if estimate.excludes_zero else "no"]
        for name, estimate in lead.items()
        if not name.startswith("reliance_")
    ]
    return paragraphs(
        printable(f"{ours} minus {theirs}, on the same images"),
        table(["metric", "difference", "told apart"], rows, numbers=[1]),
    )


def _cell_tables(setting: SettingScores) -> list[str]:
    """The cells beside their groups. If they are too many, the lowest groups and the lowest cells."""
    biases, kind = ",".join(setting.biases), "cell" if setting.biases else "class"
    if biases and len(setting.cells) <= _MOST_ROWS:
        rows = [
            [*(("", "") if row else (group, _lookup(setting.metrics, group))), *_columns(cell)]
            for group, cells in groupby(setting.cells, lambda cell: cell.group)
            for row, cell in enumerate(cells)
        ]
        return [table([biases, "accuracy", kind, "images", "accuracy"], rows, numbers=(1, 3, 4))]
    groups = dict.fromkeys(cell.group for cell in setting.cells if cell.group in setting.metrics)
    return [
        _shortened([biases, "accuracy"], [([group], setting.metrics[group]) for group in groups]),
        _shortened([kind, "images", "accuracy"], [([c.meaning, c.size], c.accuracy) for c in setting.cells]),
    ]


def _columns(cell: CellScore) -> list[object]:
    return [cell.meaning, cell.size, format_estimate(cell.accuracy)]


def _shortened(header: list[str], scored: list[tuple[list[object], Estimate]]) -> str:
    note = ""
    if len(scored) > _MOST_ROWS:
        note = f"\nThe lowest {_LOWEST_ROWS} of {len(scored):,}. --json and to_dict() give all."
        scored = sorted(scored, key=lambda row: (row[1].value, row[1].high))[:_LOWEST_ROWS]
    rows = [[*labels, format_estimate(estimate)] for labels, estimate in scored]
    return table(header, rows, numbers=range(1, len(header))) + note if rows else ""


def _interval_note(report: Report) -> str:
    lines = [f"[low, high]: 95% interval of sampling error, over {report.resampled}."]
    if report.resampled != "people":
        lines.append("No identities are known. If people recur in the photos, the intervals are too narrow.")
    if empty := report.settings[0].empty_cells:
        examples = "; ".join(empty[:_EXAMPLES]) + "; ..." * (len(empty) > _EXAMPLES)
        lines.append(
            printable(f"Left out, with no image in this split: {counted(len(empty), 'cell')} ({examples}).")
        )
    if "worst" not in report.metrics:
        lines.append("A class is missing from a whole group. The metrics that need it are left out.")
    if report.runs > 1:
        lines.append(
            "±: standard deviation over runs. The interval is for their mean, and leaves this spread out."
        )
    return "\n".join(lines)


def _label(metric: str, report: Report) -> str:
    label = "all-conflicting group" if metric == "C" else metric.replace("reliance_", "reliance on ")
    scored = report.settings[0].conflicting if metric == "C" else metric
    return label + " (standard)" * (scored == report.metric != "unbiased")


def _lookup(metrics: dict[str, Estimate], name: str) -> str:
    return format_estimate(metrics[name]) if name in metrics else ""
