"""A sweep's outcomes as leaderboard entries and as a table."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiceleba.benchmark.table import Benchmark, Split
from multiceleba.errors import UserError, counted
from multiceleba.reports.scores import format_spread
from multiceleba.reports.text import paragraphs, table
from multiceleba.scoring.entries import Description, read_entry, write_entry
from multiceleba.scoring.matching import match_predictions
from multiceleba.scoring.metrics import point_metrics
from multiceleba.scoring.scores import score
from reference_training.submission import describe_runs
from reference_training.sweeps.search import Outcome

log = logging.getLogger("multiceleba.sweep")


def enter(outcome: Outcome, entries: Path, benchmark: Benchmark, suffix: str) -> None:
    """Make a complete outcome's entry. One that exists is left as it is."""
    folder = entries / f"{outcome.variant.name}-{suffix}"
    known, files = describe_runs([job.folder.path for job in outcome.runs], benchmark.record)
    known["method"] = outcome.variant.name
    known["notes"] = f"The best on {benchmark.record.selection_split} of {counted(outcome.tried, 'setting')}."
    known.setdefault("pretraining", "a local file")
    known.setdefault("code", "the submitter's own")
    description = Description(**known)
    try:
        if not folder.exists():
            write_entry(folder, description, files, benchmark)
            log.info("Added %s", folder)
        elif read_entry(folder, benchmark).description != description:
            log.warning("%s holds another sweep's result. Delete it to enter this one.", folder)
    except UserError as error:
        log.warning("No entry for %s: %s", outcome.variant.name, error)


def format_outcomes(outcomes: Sequence[Outcome], test: Split, fixed: set[str]) -> str:
    groups, record = test.grouping.groups, test.benchmark.record
    usual = [
        "indist",
        *(groups if len(groups) <= 4 else groups[-1:]),
        test.grouping.mean_metric,
        "worst",
        record.metric,
    ]
    metrics = [name for name in dict.fromkeys(usual) if name in point_metrics(test.targets, test)]
    rows = []
    for outcome in outcomes:
        runs: list[np.ndarray] = [
            match_predictions(job.folder.predictions("test"), test)
            for job in outcome.runs
            if outcome.is_complete
        ]
        estimates = score(test, runs, resamples=1).metrics if runs else {}
        changes = {
            k: v for k, v in outcome.settings.items() if k not in fixed | outcome.variant.settings.keys()
        }
        chosen = " ".join(f"{name}={value}" for name, value in changes.items()) or "the preset's"
        scores = [format_spread(estimates[name]) if runs else "" for name in metrics]
        rows.append([outcome.variant.name, *scores, outcome.tried, chosen if runs else "UNFINISHED"])
    return paragraphs(
        f"{record.title}, test split: mean ± standard deviation over seeds",
        table(
            ["method", *metrics, "tried", f"chosen on {record.selection_split}"],
            rows,
            range(1, len(metrics) + 2),
        ),
    )
