"""Scores as terminal tables."""

from multiceleba.errors import counted
from multiceleba.reports.text import paragraphs, printable, table
from multiceleba.scoring.scores import Estimate, Report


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
    groups = [cell.group for cell in asked.cells]
    cells = [
        [
            *(
                (cell.group, _lookup(asked.metrics, cell.group))
                if row == groups.index(cell.group)
                else ("", "")
            ),
            *(cell.meaning, cell.size, format_estimate(cell.accuracy)),
        ]
        for row, cell in enumerate(asked.cells)
    ]
    return paragraphs(
        f"{report.title}, {report.split} split: "
        f"{counted(report.images, 'image')}, {counted(report.runs, 'run')}, accuracy in %",
        table(
            ["biases", *(",".join(s.biases) or "not labelled" for s in settings)],
            [row for row in summary if any(row[1:])],
            numbers=range(1, 1 + len(settings)),
        ),
        table([",".join(asked.biases), "accuracy", "cell", "images", "accuracy"], cells, numbers=(1, 3, 4))
        if asked.biases
        else table(["class", "images", "accuracy"], [row[2:] for row in cells], numbers=(1, 2)),
        _interval_note(report),
    )


def format_lead(lead: dict[str, Estimate], ours: str, theirs: str) -> str:
    rows = [
        [name, format_estimate(estimate, "+"), "yes" if estimate.excludes_zero else "no"]
        for name, estimate in lead.items()
        if not name.startswith("reliance_")
    ]
    return paragraphs(
        printable(f"{ours} minus {theirs}, on the same resamples"),
        table(["metric", "difference", "told apart"], rows, numbers=[1]),
    )


def _interval_note(report: Report) -> str:
    unit = "people" if report.resampled == "people" else "images within each cell"
    lines = [f"[low, high]: 95% interval of sampling error, from {report.resamples:,} resamples of {unit}."]
    if report.resampled != "people":
        lines.append("No identities are known. If people recur in the photos, the intervals are too narrow.")
    if "worst" not in report.metrics:
        lines.append("Some cells of this split are empty. The metrics that need them are left out.")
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
