"""A sweep's outcomes as a table."""

from collections.abc import Sequence

import numpy as np

from multiceleba._util.text import paragraphs, table
from multiceleba.benchmark.benchmark import Split
from multiceleba.predictions.matching import match_predictions
from multiceleba.scoring.metrics import point_metrics
from multiceleba.scoring.report import format_spread
from multiceleba.scoring.scores import score
from reference_training.sweeps.search import Outcome


def format_outcomes(outcomes: Sequence[Outcome], test: Split, fixed: set[str]) -> str:
    groups, record = test.grouping.group_names, test.benchmark.record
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
        estimates = score(test, runs).metrics if runs else {}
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
