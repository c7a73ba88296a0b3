"""What a sweep found: the winners' test scores, and every trial's on validation."""

from collections.abc import Sequence
from typing import Any

from multiceleba.benchmark.benchmark import Split
from multiceleba.predictions.matching import match_predictions
from multiceleba.reports.results import Cell, Results
from multiceleba.scoring.estimates import Estimator
from multiceleba.scoring.metrics import point_metrics
from reference_training.sweeps.search import Search, Trial


def winners(searches: Sequence[Search], tests: dict[str, Split], notes: Sequence[str]) -> Results:
    """`tests` has each benchmark's test split, by its name. Several benchmarks get a heading each."""
    metrics = list(dict.fromkeys(name for test in tests.values() for name in _shown_metrics(test)))
    estimators = {name: Estimator(test.scorable) for name, test in tests.items()}
    rows: list[list[Cell]] = []
    for search in searches:
        record, chosen, estimates = search.benchmark.record, "UNFINISHED", {}
        if search.winner and search.is_complete:
            test = tests[record.name]
            runs = [match_predictions(job.folder.predictions("test"), test) for job in search.runs]
            estimates = estimators[record.name].metrics(test.targets == runs)
            changes = (f"{name}={value}" for name, value in search.searched(search.winner).items())
            chosen = " ".join(changes) or "the preset's"
        tried = len(search.finished_trials)
        rows.append([record.title, search.variant.name, *map(estimates.get, metrics), tried, chosen])
    records = [test.benchmark.record for test in tests.values()]
    splits = " or ".join(dict.fromkeys(record.selection_split for record in records))
    header = ["benchmark", "method", *metrics, "tried", f"chosen on {splits}"]
    plotted = list(dict.fromkeys(name for name in (records[0].metric, "worst") if name in metrics))
    about = "split: mean ± standard deviation over seeds"
    if len(records) > 1:
        return Results(f"Test {about}", header, rows, notes, grouped=True, plotted=plotted)
    return Results(
        f"{records[0].title}, test {about}", header[1:], [r[1:] for r in rows], notes, plotted=plotted
    )


def every_trial(searches: Sequence[Search]) -> Results:
    """After the scores come the settings, first those that were searched."""
    pairs = [(search, trial) for search in searches for trial in search.trials]
    rows = [
        {"benchmark": search.benchmark.record.title, "method": search.variant.name}
        | {"outcome": _outcome(search, trial)}
        | (_validation_scores(trial) if trial.job.is_done else {})
        for search, trial in pairs
    ]
    searched = (name for search, trial in pairs for name in search.searched(trial))
    settings = [
        search.all_settings(trial) | {"folder": trial.job.folder.path.name} for search, trial in pairs
    ]
    header = list(dict.fromkeys([*_names(rows), *searched, "folder", *_names(settings)]))
    merged = (given | row for given, row in zip(settings, rows, strict=True))
    return Results("Trials", header, [[_cell(row.get(name)) for name in header] for row in merged])


def _shown_metrics(test: Split) -> list[str]:
    groups = (test := test.scorable).grouping.group_names
    usual = ["indist", *(groups if len(groups) <= 4 else groups[-1:]), test.grouping.mean_metric, "worst"]
    defined = point_metrics(test.targets, test)
    return [name for name in (*usual, test.benchmark.record.metric) if name in defined]


def _outcome(search: Search, trial: Trial) -> str:
    if not trial.job.is_done:
        return "diverged" if trial.job.has_diverged else "unfinished"
    return "won" if trial is search.winner else "lost" if search.winner else "undecided"


def _validation_scores(trial: Trial) -> dict[str, Any]:
    scores, standing = trial.job.folder.read_scores(), trial.standing
    metrics = {f"val_{name}": estimate["value"] for name, estimate in scores["val"]["metrics"].items()}
    return {
        "judged_by": standing.rule,
        "score": standing.chosen.score,
        "selected_step": scores["selected_step"],
    } | metrics


def _names(rows: list[dict[str, Any]]) -> list[str]:
    return [name for row in rows for name in row]


def _cell(value: Any) -> Cell:
    return value if isinstance(value, str | int | float | None) else str(value)
