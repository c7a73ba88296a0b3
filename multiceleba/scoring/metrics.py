"""The paper's metrics, in percent, from cell accuracies."""

import numpy as np

from multiceleba.benchmark.groups import Grouping
from multiceleba.benchmark.table import Split


def compute_metrics(
    accuracy: np.ndarray, grouping: Grouping, train_sizes: np.ndarray
) -> dict[str, np.ndarray]:
    """Reduce the last axis, which runs over cells. Any axes before it, such as resamples, are kept."""
    # A group is the mean of its cells, so that class imbalance does not count.
    groups = accuracy.reshape(*accuracy.shape[:-1], -1, grouping.num_classes).mean(axis=-1)
    indist = accuracy @ (train_sizes / train_sizes.sum())
    metrics = {name: groups[..., index] for index, name in enumerate(grouping.groups)}
    metrics |= {
        "unbiased": groups.mean(axis=-1),
        "worst": accuracy.min(axis=-1),
        "indist": indist,
        "gap": groups[..., -1] - indist,
    }
    for name, conflicts in zip(grouping.bias_names, grouping.conflicts.T, strict=True):
        metrics[f"reliance_{name}"] = groups[..., ~conflicts].mean(axis=-1) - groups[..., conflicts].mean(
            axis=-1
        )
    return metrics


def cell_accuracy(hits: np.ndarray, split: Split) -> np.ndarray:
    return 100 * np.bincount(split.cells, weights=hits, minlength=split.grouping.num_cells) / split.cell_sizes


def point_metrics(classes: np.ndarray, split: Split) -> dict[str, float]:
    """The metrics of one class per item, without intervals."""
    metrics = compute_metrics(
        cell_accuracy(classes == split.targets, split), split.grouping, train_cell_sizes(split)
    )
    return {name: float(value) for name, value in metrics.items()}


def train_cell_sizes(split: Split) -> np.ndarray:
    return split.grouping.cell_sizes(split.benchmark.full_rows("train"))
