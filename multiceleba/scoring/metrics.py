"""The paper's metrics, in percent. Each but `worst` is a weighted sum of cell accuracies."""

from collections.abc import Iterator

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import Grouping

_SMALLEST_CLUSTER = 10  # as in ReBias' code


def cell_weights(
    grouping: Grouping, sizes: np.ndarray, train_sizes: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each metric, and the weights that it gives cells of these sizes. For `worst`, the cells that count.

    Empty cells are left out. But if a class has no image in a group that a metric needs, its weights are NaN.
    """
    filled = sizes > 0
    lacking = np.bincount(grouping.pooled_cells, filled, grouping.pooled.num_cells) == 0
    whole_groups = ~lacking.reshape(-1, grouping.num_classes).any(axis=1)
    # A group is the mean of its cells, so that class imbalance does not count.
    group_sizes = np.where(whole_groups, np.bincount(grouping.cell_groups, filled, len(whole_groups)), np.nan)

    def mean(weights: np.ndarray, is_defined: np.bool_) -> np.ndarray:
        return weights / (weights.sum() if is_defined and weights.any() else np.nan)

    def mean_of_groups(chosen: np.ndarray) -> np.ndarray:
        weights = np.where(chosen[grouping.cell_groups], filled / group_sizes[grouping.cell_groups], 0)
        return mean(weights, whole_groups[chosen].all())

    numbers = np.arange(len(grouping.group_names))
    if grouping.biases:
        yield from (
            (name, mean_of_groups(numbers == group)) for group, name in enumerate(grouping.group_names)
        )
    yield from dict.fromkeys((grouping.mean_metric, "worst"), mean(filled, whole_groups.all())).items()
    indist = mean(train_sizes * filled, ~lacking[grouping.pooled_cells[train_sizes > 0]].any())
    yield "indist", indist
    if grouping.biases:
        yield "gap", mean_of_groups(numbers == numbers[-1]) - indist
        for name, conflicts in zip(grouping.bias_names, grouping.conflicts.T, strict=True):
            yield f"reliance_{name}", mean_of_groups(~conflicts) - mean_of_groups(conflicts)
    yield "accuracy", sizes / sizes.sum()


def defined_weights(split: Split) -> Iterator[tuple[str, np.ndarray]]:
    """Those of the metrics that the split has the images for."""
    metrics = cell_weights(split.grouping, split.cell_sizes, train_cell_sizes(split))
    return ((name, weights) for name, weights in metrics if not np.isnan(weights).any())


def metric_value(name: str, weights: np.ndarray, accuracy: np.ndarray) -> np.ndarray:
    """Reduce the last axis, which runs over cells. Any axis before it, such as runs, is kept."""
    counts = weights != 0
    if name == "worst" and not np.isnan(weights).any():
        return accuracy[..., counts].min(axis=-1)
    return np.round(accuracy[..., counts] @ weights[counts], 11)  # So that three thirds of 100 are 100.


def cell_accuracy(hits: np.ndarray, split: Split) -> np.ndarray:
    """An empty cell's is NaN."""
    correct = np.bincount(split.cells, weights=hits, minlength=split.grouping.num_cells)
    return 100 * correct / np.where(split.cell_sizes, split.cell_sizes, np.nan)


def point_metrics(classes: np.ndarray, split: Split) -> dict[str, float]:
    """The metrics of one class per item, without intervals."""
    accuracy = cell_accuracy(classes == split.targets, split)
    return {name: float(metric_value(name, weights, accuracy)) for name, weights in defined_weights(split)}


def cluster_weights(split: Split) -> list[tuple[np.ndarray, np.ndarray]]:
    """ReBias' unbiased accuracy is the mean over clusterings of the mean over their larger cells.

    For each clustering: every item's cell, which is a cluster with a class, and every cell's weight.
    """
    clusterings = (split.rows[column].to_numpy(np.int64) for column in split.benchmark.record.clusterings)
    cellings = [c * split.grouping.num_classes + split.targets for c in clusterings if (c >= 0).all()]
    used = [(cells, large) for cells in cellings if (large := np.bincount(cells) >= _SMALLEST_CLUSTER).any()]
    return [(cells, large / large.sum() / len(used)) for cells, large in used]


def train_cell_sizes(split: Split) -> np.ndarray:
    return split.grouping.cell_sizes(split.benchmark.full_rows("train"))
