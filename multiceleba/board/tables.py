"""The leaderboard's content, and its terminal and Markdown forms. Submitters' text stays text."""

import re
from dataclasses import dataclass, field

from multiceleba._util.names import OFFICIAL
from multiceleba._util.text import paragraphs, printable, table
from multiceleba.board import paper
from multiceleba.board.ranking import Leaderboard, Standing
from multiceleba.scoring.report import Report, format_spread


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    numbers: range = range(0)
    """The columns that hold scores."""
    note: str = ""
    standings: list[Standing] = field(default_factory=list)
    """For a track, what its rows were made from."""


@dataclass(frozen=True)
class Section:
    kind: str
    title: str
    notes: list[str]
    tables: list[Table]


def title(board: Leaderboard) -> str:
    return f"Leaderboard of {board.record.title}"


def sections(board: Leaderboard) -> list[Section]:
    standings = [standing for track in board.tracks.values() for standing in track]
    tracks = [_track(name, track) for name, track in board.tracks.items()]
    parts = [Section("recomputed", "Recomputed from predictions", _notes(board, standings), tracks)]
    if standings:
        parts.append(Section("entries", "What the entries used", [], [_used(standings)]))
    if board.refused:
        rows = [list(refusal) for refusal in board.refused.items()]
        parts.append(Section("refused", "Not ranked", [], [Table("", ["entry", "reason"], rows)]))
    if board.record.name == OFFICIAL:
        note = "From Kim et al., ICML 2024: the full benchmark, three seeds. Not recomputed, and not ranked."
        parts.append(Section("reported", "Reported in the paper", [note], _reported()))
    return parts


def format_terminal(board: Leaderboard) -> str:
    blocks = [title(board)]
    for section in sections(board):
        blocks.append(f"== {section.title} ==")
        for part in section.tables:
            blocks += [part.title, table(part.header, part.rows, part.numbers), part.note]
        blocks.append("\n".join(section.notes))
    return paragraphs(*blocks)


def format_markdown(board: Leaderboard) -> str:
    blocks = [f"# {title(board)}"]
    for section in sections(board):
        blocks += [f"## {section.title}", "\n".join(f"- {note}" for note in section.notes)]
        for part in section.tables:
            rule = ["---:" if column in part.numbers else "---" for column in range(len(part.header))]
            rows = [[c if i in part.numbers else _literal(c) for i, c in enumerate(row)] for row in part.rows]
            lines = (f"| {' | '.join(cells)} |" for cells in (map(_literal, part.header), rule, *rows))
            blocks += [part.title and f"### {part.title}", "\n".join(lines), part.note]
    return paragraphs(*blocks)


def format_check(board: Leaderboard) -> str:
    metric = board.record.metric
    passed = [
        [
            standing.entry.name,
            "ok",
            f"{metric} {standing.report[metric]:.1f} over {standing.report.runs} seeds",
        ]
        for track in board.tracks.values()
        for standing in track
    ]
    refused = [[name, "REFUSED", reason] for name, reason in board.refused.items()]
    return table(["entry", "check", f"on {board.record.title}"], sorted(passed) + refused)


def shown_metrics(report: Report) -> list[str]:
    """The ranking metric, then the others that get a column."""
    usual = [report.metric, report.settings[0].conflicting, "unbiased", "clusters", "worst", "indist"]
    return [name for name in dict.fromkeys(usual) if name in report.metrics]


def _track(name: str, standings: list[Standing]) -> Table:
    ranking, *others = shown_metrics(standings[0].report)
    header = ["rank", "method", ranking, "95% interval", *others]
    header += [f"{len(setting.biases)} biases" for setting in standings[0].report.settings[1:]]
    rows = []
    for rank, standing in enumerate(standings, 1):
        report, description = standing.report, standing.entry.description
        score = report.metrics[ranking]
        rest = [report.metrics[name] for name in others]
        rest += [setting.metrics["unbiased"] for setting in report.settings[1:]]
        rows.append(
            [
                f"{rank}{' ≈' if standing.ties_with_leader else ''}",
                description.method + (" (trains on validation)" if description.trains_on_validation else ""),
                format_spread(score),
                f"{score.low:.1f} to {score.high:.1f}",
                *map(format_spread, rest),
            ]
        )
    return Table(name, header, rows, range(2, len(header)), standings=standings)


def _used(standings: list[Standing]) -> Table:
    header = ["entry", "method", "bias labels", "backbone", "pretraining", "pixels", "seeds"]
    header += ["selection", "code", "notes"]
    rows = []
    for standing in standings:
        used = standing.entry.description
        network = [used.backbone, used.pretraining, str(used.resolution), str(len(used.seeds))]
        labels = ", ".join(used.bias_labels) or "none"
        rows.append(
            [standing.entry.name, used.method, labels, *network, used.selection, used.code, used.notes]
        )
    return Table("", header, rows)


def _notes(board: Leaderboard, standings: list[Standing]) -> list[str]:
    if not standings:
        return ["No entries yet."]
    report = standings[0].report
    unit = "people" if report.resampled == "people" else "images (no identities are known)"
    cautions = {
        "Synthetic data: these scores say nothing about CelebA.": board.record.synthetic,
        "A partial benchmark: these scores are not comparable with the full one's.": board.record.partial,
        "Generated here: these scores are not comparable with the release's.": board.record.generated,
        "Selected on the test split: these scores are too high.": board.record.selects_on_test,
        "The splits overlap: these scores may be too high.": board.record.overlapping,
    }
    return [
        *(caution for caution, applies in cautions.items() if applies),
        f"Accuracy in % on {report.images:,} test images, as mean ± standard deviation over seeds."
        + (" The columns for more biases give unbiased." if len(report.settings) > 1 else ""),
        f"The interval is the sampling error of the mean, over {unit}.",
        "≈ marks an entry that cannot be told apart from its track's leader, at 95% for the whole track.",
        "The test labels are public, so the rules rest on good faith.",
    ]


def _reported() -> list[Table]:
    tables = []
    for name, (header, text, note) in paper.TABLES.items():
        rows = [[cell.replace("±", " ± ") for cell in line.split()] for line in text.strip().splitlines()]
        tables.append(Table(name, header, rows, range(header.index("unbiased"), len(header)), note))
    return tables


def _literal(text: str) -> str:
    """Escape all that could start markup, a link or a new cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$:@#!]|(?<=www)\.", r"\\\g<0>", printable(text), flags=re.IGNORECASE)
