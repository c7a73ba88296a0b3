"""The paper's metrics, in percent. Each but `worst` and `accuracy` is a weighted sum of cell accuracies."""

from collections.abc import Iterator

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.groups import Grouping

_SMALLEST_CLUSTER = 10  # as in ReBias' code
_INDIST_COVER = 0.95
"""The share of the training images whose class and group a split must have, to stand in for them."""


def cell_weights(
    grouping: Grouping, sizes: np.ndarray, train_sizes: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each metric, and the weights that it gives cells of these sizes. For `worst`, the cells that count.

    Empty cells are left out. A metric that has none left gets NaN.
    """
    filled, groups = sizes > 0, grouping.cell_groups
    present = np.bincount(grouping.pooled_cells, filled, grouping.pooled.num_cells) > 0

    def mean(weights: np.ndarray) -> np.ndarray:
        return weights / (weights.sum() or np.nan)

    def mean_of_groups(chosen: np.ndarray) -> np.ndarray:
        """A group is the mean of its cells, so that class imbalance does not count."""
        chosen = chosen & filled
        return mean(chosen / np.maximum(np.bincount(groups, chosen), 1)[groups])

    if grouping.biases:
        yield from (
            (name, mean_of_groups(groups == group)) for group, name in enumerate(grouping.group_names)
        )
    yield from dict.fromkeys((grouping.mean_metric, "worst"), mean(filled)).items()
    is_covered = train_sizes @ present[grouping.pooled_cells] >= _INDIST_COVER * train_sizes.sum()
    indist = mean(train_sizes * filled * is_covered)
    yield "indist", indist
    if grouping.biases:
        yield "gap", mean_of_groups(groups == len(grouping.group_names) - 1) - indist
    for position, name in enumerate(grouping.bias_names):
        # Only cells whose counterpart is there, or a class or another bias would pass for this one.
        flipped = groups ^ (1 << len(grouping.biases) - 1 - position)
        paired = present[flipped * grouping.num_classes + grouping.cell_classes]
        guiding, conflicting = (
            mean_of_groups(paired & side) for side in (groups < flipped, groups > flipped)
        )
        yield f"reliance_{name}", guiding - conflicting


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
    correct = split.grouping.totals(split.cells, hits)
    return 100 * correct / np.where(split.cell_sizes, split.cell_sizes, np.nan)


def point_metrics(classes: np.ndarray, split: Split) -> dict[str, float]:
    """The metrics of one class per item, without intervals."""
    split, hits = split.scorable, classes == split.targets
    accuracy = cell_accuracy(hits, split)
    metrics = {name: float(metric_value(name, weights, accuracy)) for name, weights in defined_weights(split)}
    return metrics | {"accuracy": round(100 * float(hits.mean()), 11)}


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
