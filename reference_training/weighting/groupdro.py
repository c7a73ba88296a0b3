"""GroupDRO's loss (Sagawa et al., ICLR 2020)."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from multiceleba.loading.dataset import MultiCelebA
from multiceleba.loading.meta import Meta
from reference_training.weighting.calls import Aside, Part, logits_of, rewound
from reference_training.weighting.criterion import Criterion, PartLoss, checked_counts, training_split
from reference_training.weighting.losses import GroupMeans, averaged


class GroupDROLoss(Criterion):
    """A weighted sum of the groups' mean cross-entropies. Each batch first moves weight to the high ones.

    Args:
        sizes: Each group's number of training images. A group without any gets no weight.
        lr: The step size eta of the weights.
        adjustment: C. The weights move as if a group's loss were higher by C / sqrt(size).
    """

    log_weights: Tensor
    margins: Tensor

    def __init__(self, sizes: ArrayLike, lr: float = 0.01, adjustment: float = 0.0) -> None:
        super().__init__()
        counts = checked_counts(sizes, 1, "a list of each group's number of training images")
        self.lr = lr
        self.register_buffer(
            "log_weights", torch.tensor(np.where(counts > 0, 0, -np.inf), dtype=torch.float32)
        )
        margins = adjustment / np.where(counts > 0, counts, np.inf) ** 0.5
        self.register_buffer("margins", torch.tensor(margins, dtype=torch.float32))

    @classmethod
    def from_dataset(cls, train: MultiCelebA, **options: Any) -> GroupDROLoss:
        """With the benchmark's cells as its groups."""
        rows = training_split(train)
        made = cls(np.bincount(rows.cells, rows.frequency, rows.grouping.num_cells), **options)
        made._cell_classes = rows.grouping.cell_classes.tolist()
        return made

    @property
    def weights(self) -> Tensor:
        """One for each group. They sum to 1."""
        return self.log_weights.softmax(0)

    def forward(self, output: Any, targets: Tensor, groups: Meta | Tensor) -> Tensor:
        """`output` is the model's: logits, or something that holds them."""
        losses = self._means(targets, self._checked_numbers(groups, targets)).losses(logits_of(output))
        if self._is_learning:
            self._update(losses)
        return (self.weights * losses).sum()

    def _begin(self, model: nn.Module, parts: list[Part], targets: Tensor, groups: Tensor) -> PartLoss:
        means = self._means(targets, groups)
        if self._is_learning:  # The first part's weights depend on the last part's losses.
            aside = Aside(model)
            with torch.no_grad(), rewound(targets.device):
                logits = torch.cat([aside.with_tensors(aside.detached(), part.inputs) for part in parts])
            self._update(means.losses(logits))
        weights = self.weights
        return lambda logits, rows: (weights * means.losses(logits, rows)).sum()

    @property
    def _num_groups(self) -> int:
        return len(self.log_weights)

    def _means(self, targets: Tensor, groups: Tensor) -> GroupMeans:
        return GroupMeans(targets, groups, self._num_groups, "pooled", self._is_learning)

    def _update(self, losses: Tensor) -> None:
        self._allow_undo()
        change = self.lr * (averaged(losses) + self.margins)
        self.log_weights += change.where(change.isfinite().all(), 0)
        self.log_weights -= self.log_weights.max()
