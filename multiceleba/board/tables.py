"""The leaderboard's content, as tables of results."""

import math
from collections import Counter
from dataclasses import dataclass

from multiceleba._util.names import OFFICIAL
from multiceleba.board import paper
from multiceleba.board.ranking import Leaderboard, Standing
from multiceleba.board.tracks import Track
from multiceleba.reports.results import Cell, Results
from multiceleba.scoring.estimates import Estimate


@dataclass(frozen=True)
class Section:
    kind: str
    title: str
    notes: list[str]
    tables: list[Results]


def title(board: Leaderboard) -> str:
    return f"Leaderboard of {board.record.title}"


def sections(board: Leaderboard) -> list[Section]:
    parts = (
        [Section("leaders", "The leader of each track", [], [_leaders(board)])]
        if len(board.tracks) > 2
        else []
    )
    tracks = ranking(board).groups() if board.tracks else []
    parts.append(Section("recomputed", "Recomputed from predictions", _notes(board), tracks))
    if board.tracks:
        parts.append(Section("entries", "What the entries used", [], [_used(board)]))
    if board.refused:
        refusals = Results("", ["entry", "reason"], list(board.refused.items()))
        parts.append(Section("refused", "Not ranked", [], [refusals]))
    if board.record.name == OFFICIAL:
        note = "From Kim et al., ICML 2024: the full benchmark, three seeds. Not recomputed, and not ranked."
        parts.append(Section("reported", "Reported in the paper", [note], _reported()))
    return parts


def ranking(board: Leaderboard) -> Results:
    """Every track, for reading."""
    first, *others = _scores(board.standings[0])
    rows: list[list[Cell]] = []
    for track, standings in board.tracks.items():
        for rank, (standing, label) in enumerate(zip(standings, _labels(board, track), strict=True), 1):
            score, *rest = _scores(standing).values()
            place = f"{rank}{' ≈' if standing.ties_with_leader else ''}"
            rows.append([str(track), place, label, score, f"{score.low:.1f} to {score.high:.1f}", *rest])
    header = ["track", "rank", "method", first, "95% interval", *others]
    return Results(title(board), header, rows, _notes(board), grouped=True, plotted=[first, *others[:1]])


def records(board: Leaderboard) -> Results:
    """The same for a spreadsheet, with one fact in each column."""
    header = ["benchmark", "network", "labels", "rank", "tied", "entry", "method", "backbone", "marks"]
    rows = []
    for track, standings in board.tracks.items():
        for rank, standing in enumerate(standings, 1):
            used, tied = standing.entry.description, "yes" if standing.ties_with_leader else "no"
            row: list[Cell] = [board.record.title, *track, rank, tied, standing.entry.title, used.method]
            row += [used.backbone, ", ".join(_marks(standing)), len(used.seeds)]
            rows.append([*row, *_scores(standing).values()])
    return Results(title(board), [*header, "seeds", *_scores(board.standings[0])], rows)


def _scores(standing: Standing) -> dict[str, Estimate]:
    """The ranking metric, then the others that get a column."""
    report = standing.report
    usual = [report.metric, report.settings[0].conflicting, "unbiased", "clusters", "worst", "indist"]
    more = {f"{len(setting.biases)} biases": setting.metrics["unbiased"] for setting in report.settings[1:]}
    return {name: report.metrics[name] for name in usual if name in report.metrics} | more


def _labels(board: Leaderboard, track: Track) -> list[str]:
    """Each method with what a reader must know of it, and with its entry's name if two would look alike."""
    parts = []
    for standing in board.tracks[track]:
        used = standing.entry.description
        backbone = [] if used.uses(*board.record.backbone) else [used.backbone]
        parts.append((used.method, *backbone, *_marks(standing)))
    uses, labels = Counter(parts), []
    for standing, part in zip(board.tracks[track], parts, strict=True):
        method, *remarks = (*part, standing.entry.title) if uses[part] > 1 else part
        labels.append(f"{method} ({', '.join(remarks)})" if remarks else method)
    return labels


def _marks(standing: Standing) -> list[str]:
    used = standing.entry.description
    marks = {"trains on validation": used.trains_on_validation, "model-labelled": used.model_labels}
    return [mark for mark, applies in marks.items() if applies]


def _leaders(board: Leaderboard) -> Results:
    metric = board.record.metric
    rows: list[list[Cell]] = [
        [str(track), _labels(board, track)[0], standings[0].report.metrics[metric], len(standings)]
        for track, standings in board.tracks.items()
    ]
    return Results("", ["track", "method", metric, "entries"], rows)


def _used(board: Leaderboard) -> Results:
    header = ["entry", "method", "training's bias labels", "backbone", "pretraining", "pixels", "seeds"]
    rows = []
    for standing in board.standings:
        used = standing.entry.description
        row: list[Cell] = [standing.entry.title, used.method, ", ".join(used.bias_labels) or "none"]
        row += [used.backbone, used.pretraining, used.resolution, len(used.seeds), used.selection, used.code]
        filled = used.model_labels and f"Model-labelled: {used.model_labels}. "
        rows.append([*row, (filled + used.notes).rstrip()])
    return Results("", [*header, "selection", "code", "notes"], rows)


def _notes(board: Leaderboard) -> list[str]:
    if not board.tracks:
        return ["No entries yet."]
    report = board.standings[0].report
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
        "The paper's backbone is {} (pretraining: {}).".format(*board.record.backbone),
        "The test labels are public, so the rules rest on good faith.",
    ]


def _reported() -> list[Results]:
    tables = []
    for name, (header, text, note) in paper.TABLES.items():
        rows = [list(map(_as_printed, line.split())) for line in text.strip().splitlines()]
        tables.append(Results(name, header, rows, [note] if note else []))
    return tables


def _as_printed(cell: str) -> Cell:
    mean, sign, spread = cell.partition("±")
    return Estimate(float(mean), math.nan, math.nan, float(spread)) if sign else cell
