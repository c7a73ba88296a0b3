"""The paper's metrics, in percent, from cell accuracies."""

from collections.abc import Sequence

import numpy as np

from multiceleba.benchmark.groups import Grouping
from multiceleba.benchmark.table import Split

_SMALLEST_CLUSTER = 10  # as in ReBias' code


def compute_metrics(
    accuracy: np.ndarray, grouping: Grouping, train_sizes: np.ndarray
) -> dict[str, np.ndarray]:
    """Reduce the last axis, which runs over cells. Any axes before it, such as resamples, are kept.

    An empty cell's accuracy is NaN. It is left out, unless its class has no other cell in its group.
    """
    exists = ~np.isnan(accuracy.reshape(-1, accuracy.shape[-1])[0])
    lacking = np.bincount(grouping.pooled_cells, exists, grouping.pooled.num_cells) == 0

    def mean(weights: np.ndarray) -> np.ndarray:
        is_defined = (weights * exists).any() and not lacking[grouping.pooled_cells[weights > 0]].any()
        return _weighted(accuracy, weights * exists) if is_defined else np.full(accuracy.shape[:-1], np.nan)

    # A group is the mean of its cells, so that class imbalance does not count.
    groups = np.stack([mean(grouping.cell_groups == group) for group in range(len(grouping.groups))], axis=-1)
    groups[..., lacking.reshape(-1, grouping.num_classes).any(axis=1)] = np.nan
    undefined = np.nan if lacking.any() else 0
    overall = {
        grouping.mean_metric: accuracy[..., exists].mean(axis=-1) + undefined,
        "worst": accuracy[..., exists].min(axis=-1) + undefined,
        "indist": mean(train_sizes),
    }
    if not grouping.biases:
        return overall
    metrics = {name: groups[..., index] for index, name in enumerate(grouping.groups)} | overall
    metrics["gap"] = groups[..., -1] - overall["indist"]
    for name, conflicts in zip(grouping.bias_names, grouping.conflicts.T, strict=True):
        guiding, conflicting = (groups[..., side].mean(axis=-1) for side in (~conflicts, conflicts))
        metrics[f"reliance_{name}"] = guiding - conflicting
    return metrics


def defined_metrics(accuracy: np.ndarray, split: Split) -> dict[str, np.ndarray]:
    """Those that need no empty cell of the split, and its plain accuracy."""
    metrics = compute_metrics(accuracy, split.grouping, train_cell_sizes(split))
    metrics["accuracy"] = _weighted(accuracy, split.cell_sizes)
    return {name: values for name, values in metrics.items() if not np.isnan(values).any()}


def cell_accuracy(hits: np.ndarray, split: Split) -> np.ndarray:
    correct = np.bincount(split.cells, weights=hits, minlength=split.grouping.num_cells)
    return 100 * correct / np.where(split.cell_sizes, split.cell_sizes, np.nan)


def point_metrics(classes: np.ndarray, split: Split) -> dict[str, float]:
    """The metrics of one class per item, without intervals."""
    metrics = defined_metrics(cell_accuracy(classes == split.targets, split), split)
    return {name: float(value) for name, value in metrics.items()}


def cluster_cells(split: Split) -> list[np.ndarray]:
    """For each clustering that the split has, every item's pair of cluster and class, as a number."""
    clusterings = (split.rows[column].to_numpy(np.int64) for column in split.benchmark.record.clusterings)
    return [c * split.grouping.num_classes + split.targets for c in clusterings if (c >= 0).all()]


def cluster_metric(accuracies: Sequence[np.ndarray], cellings: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """ReBias' unbiased accuracy: the mean over clusterings of the mean over their larger cells."""
    means = [
        accuracy[..., large].mean(axis=-1)
        for accuracy, cells in zip(accuracies, cellings, strict=True)
        if len(large := np.flatnonzero(np.bincount(cells) >= _SMALLEST_CLUSTER))
    ]
    return {"clusters": np.mean(means, axis=0)} if means else {}


def _weighted(accuracy: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return accuracy[..., sizes > 0] @ sizes[sizes > 0] / sizes.sum()


def train_cell_sizes(split: Split) -> np.ndarray:
    return split.grouping.cell_sizes(split.benchmark.full_rows("train"))
