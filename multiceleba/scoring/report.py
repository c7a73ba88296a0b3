"""A method's scores on a split, and their form as tables."""

from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from multiceleba._util.errors import counted
from multiceleba._util.text import Table, html_paragraphs, paragraphs, printable
from multiceleba.scoring.estimates import Estimate
from multiceleba.scoring.probabilities import Measure

_MOST_ROWS = 64
_LOWEST_ROWS = 20
_EXAMPLES = 3
_PROBABILITY_ROWS = {
    "auroc": ("AUROC, %", 1),
    "log_loss": ("log loss", 3),
    "ece": ("calibration error, %", 1),
}
"""Each one's label, and its decimals."""


@dataclass(frozen=True)
class CellScore:
    group: str
    target: int
    meaning: str
    size: int
    train_size: int
    accuracy: Estimate


@dataclass(frozen=True)
class SettingScores:
    """The scores under one set of biases."""

    biases: tuple[str, ...]
    metrics: dict[str, Estimate]
    cells: list[CellScore]
    empty_cells: list[str] = field(default_factory=list)
    """The meanings of the benchmark's cells that have no image in this split."""
    absent_cells: list[str] = field(default_factory=list)
    """The first hundred of the `num_absent` combinations that no split has."""
    num_absent: int = 0
    unlabelled: int = 0
    """How many images are in no cell, because a bias label is unknown."""

    @property
    def conflicting(self) -> str:
        """The name of the group that conflicts with every bias."""
        return "C" * len(self.biases)


@dataclass(frozen=True)
class Report:
    """A method's scores. Print it for tables, index it (`report["unbiased"]`), or call `to_dict`."""

    benchmark: str
    title: str
    """The benchmark's name, with a mark for each of its flags that is set."""
    fingerprint: str
    partial: bool
    synthetic: bool
    generated: bool
    selects_on_test: bool
    metric: str
    """The benchmark's standard one."""
    split: str
    images: int
    runs: int
    resampled: str
    """The intervals' unit: "people", or "images" if identities are not known."""
    settings: list[SettingScores]
    """The biases asked for, then the benchmark's other settings."""
    overlapping: bool = False
    """Whether a person or an image is in two splits."""
    probability_metrics: dict[str, Measure] = field(default_factory=dict)
    """`auroc`, `log_loss` and `ece`, and each with `worst_` before it, if every run has probabilities."""
    probability_notes: list[str] = field(default_factory=list)
    unscored_biases: tuple[str, ...] = ()
    """Those asked for that the split lacks the labels for."""
    guiding_note: str = ""

    @property
    def metrics(self) -> dict[str, Estimate]:
        """Each metric with its interval, by name, for the biases asked for."""
        return self.settings[0].metrics

    def __getitem__(self, metric: str) -> float:
        return (self.probability_metrics.get(metric) or self.metrics[metric]).value

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as `multiceleba evaluate --json` prints them."""
        fields = asdict(self)
        return fields["settings"][0] | fields

    def __str__(self) -> str:
        return paragraphs(*_parts(self))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html_paragraphs(*_parts(self))


def format_spread(estimate: Estimate | Measure, sign: str = "", decimals: int = 1) -> str:
    spread = "" if estimate.std is None else f" ± {estimate.std:.{decimals}f}"
    return f"{estimate.value:{sign}.{decimals}f}{spread}"


def format_estimate(estimate: Estimate, sign: str = "") -> str:
    return f"{format_spread(estimate, sign)} [{estimate.low:{sign}4.1f}, {estimate.high:{sign}4.1f}]"


def _parts(report: Report) -> list[str | Table]:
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
    return [
        f"{report.title}, {report.split} split: "
        f"{counted(report.images, 'image')}, {counted(report.runs, 'run')}, accuracy in %",
        Table(
            ["biases", *(",".join(s.biases) or "not labelled" for s in settings)],
            [row for row in summary if any(row[1:])],
            numbers=range(1, 1 + len(settings)),
        ),
        *_cell_tables(asked),
        _probability_table(report.probability_metrics),
        "\n".join(map(printable, [*_interval_notes(report), *_left_out(report), *report.probability_notes])),
    ]


def format_lead(lead: dict[str, Estimate], ours: str, theirs: str) -> str:
    rows = [
        [name, format_estimate(estimate, "+"), "yes" if estimate.excludes_zero else "no"]
        for name, estimate in lead.items()
        if not name.startswith("reliance_")
    ]
    return paragraphs(
        printable(f"{ours} minus {theirs}, on the same images"),
        Table(["metric", "difference", "told apart"], rows, numbers=[1]),
    )


def _cell_tables(setting: SettingScores) -> list[str | Table]:
    """The cells beside their groups. If they are too many, the lowest groups and the lowest cells."""
    biases, kind = ",".join(setting.biases), "cell" if setting.biases else "class"
    if biases and len(setting.cells) <= _MOST_ROWS:
        rows = [
            [*(("", "") if row else (group, _lookup(setting.metrics, group))), *_columns(cell)]
            for group, cells in groupby(setting.cells, lambda cell: cell.group)
            for row, cell in enumerate(cells)
        ]
        return [Table([biases, "accuracy", kind, "images", "accuracy"], rows, numbers=(1, 3, 4))]
    groups = dict.fromkeys(cell.group for cell in setting.cells if cell.group in setting.metrics)
    return [
        *_shortened([biases, "accuracy"], [([group], setting.metrics[group]) for group in groups]),
        *_shortened([kind, "images", "accuracy"], [([c.meaning, c.size], c.accuracy) for c in setting.cells]),
    ]


def _probability_table(measures: dict[str, Measure]) -> str | Table:
    rows = []
    for name, (label, decimals) in _PROBABILITY_ROWS.items():
        overall, worst = measures.get(name), measures.get(f"worst_{name}")
        if overall:
            values = (format_spread(m, decimals=decimals) if m else "" for m in (overall, worst))
            rows.append([label, *values, worst.group if worst else ""])
    header = ["probabilities (no intervals)", "overall", "worst", "in"]
    return Table(header, rows, numbers=(1, 2)) if rows else ""


def _columns(cell: CellScore) -> list[object]:
    return [cell.meaning, cell.size, format_estimate(cell.accuracy)]


def _shortened(header: list[str], scored: list[tuple[list[object], Estimate]]) -> list[str | Table]:
    note = ""
    if len(scored) > _MOST_ROWS:
        note = f"The lowest {_LOWEST_ROWS} of {len(scored):,}. --json and to_dict() give all."
        scored = sorted(scored, key=lambda row: (row[1].value, row[1].high))[:_LOWEST_ROWS]
    rows = [[*labels, format_estimate(estimate)] for labels, estimate in scored]
    return [Table(header, rows, numbers=range(1, len(header))), note] if rows else []


def _interval_notes(report: Report) -> list[str]:
    lines = [f"[low, high]: 95% interval of sampling error, over {report.resampled}."]
    if report.resampled != "people":
        lines.append("No identities are known. If people recur in the photos, the intervals are too narrow.")
    if report.runs > 1:
        lines.append(
            "±: standard deviation over runs. The interval is for their mean, and leaves this spread out."
        )
    return lines


def _left_out(report: Report) -> list[str]:
    asked, lines = report.settings[0], []
    if report.unscored_biases:
        lines.append(f"Not scored, for lack of labels in this split: {', '.join(report.unscored_biases)}.")
    if asked.unlabelled:
        lines.append(
            f"Left out of the cells, with an unknown bias label: {counted(asked.unlabelled, 'image')}. "
            "The overall accuracy counts every image."
        )
    for place, meanings, count in [
        ("this split", asked.empty_cells, len(asked.empty_cells)),
        ("any split", asked.absent_cells, asked.num_absent),
    ]:
        if count:
            examples = "; ".join(meanings if count <= _EXAMPLES else [*meanings[:_EXAMPLES], "..."])
            lines.append(f"Left out, with no image in {place}: {counted(count, 'cell')} ({examples}).")
    return [*lines, report.guiding_note] if report.guiding_note else lines


def _label(metric: str, report: Report) -> str:
    label = "all-conflicting group" if metric == "C" else metric.replace("reliance_", "reliance on ")
    scored = report.settings[0].conflicting if metric == "C" else metric
    return f"{label} (standard)" if scored == report.metric != "unbiased" else label


def _lookup(metrics: dict[str, Estimate], name: str) -> str:
    return format_estimate(metrics[name]) if name in metrics else ""
