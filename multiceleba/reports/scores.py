"""Scores as terminal tables."""

from multiceleba.benchmark.record import marked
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
    summary = [
        [name.replace("reliance_", "reliance on "), *(_lookup(s.metrics, name) for s in settings)]
        for name in ["unbiased", "worst", "indist", "gap", *reliances]
    ]
    summary.insert(1, ["all-conflicting group", *(format_estimate(s.conflicting) for s in settings)])
    cells = [
        [
            *(("", "") if cell.target else (cell.group, format_estimate(asked.metrics[cell.group]))),
            *(cell.meaning, cell.size, format_estimate(cell.accuracy)),
        ]
        for cell in asked.cells
    ]
    return paragraphs(
        f"{marked(report.benchmark, report.partial, report.synthetic)}, {report.split} split: "
        f"{counted(report.images, 'image')}, {counted(report.runs, 'run')}, accuracy in %",
        table(
            ["biases", *(",".join(s.biases) for s in settings)], summary, numbers=range(1, 1 + len(settings))
        ),
        table([",".join(asked.biases), "accuracy", "cell", "images", "accuracy"], cells, numbers=(1, 3, 4)),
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
    if report.runs > 1:
        lines.append(
            "±: standard deviation over runs. The interval is for their mean, and leaves this spread out."
        )
    return "\n".join(lines)


def _lookup(metrics: dict[str, Estimate], name: str) -> str:
    return format_estimate(metrics[name]) if name in metrics else ""
