"""The logit-adjusted loss (Menon et al., ICLR 2021), with a prior that depends on the biases."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from multiceleba._util.errors import UserError
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.loading.dataset import MultiCelebA
from multiceleba.loading.meta import Meta
from reference_training.weighting.calls import Part, logits_of
from reference_training.weighting.criterion import Criterion, PartLoss, checked_counts, training_split
from reference_training.weighting.losses import ALL, averaged


class LogitAdjustedLoss(Criterion):
    """Cross-entropy after adding log P(class | group) to the logits. Predict from the plain logits.

    Args:
        counts: Training images in each group (rows) and class (columns). A group is a value of each bias.
        strength: The factor on the log prior. 1 cancels the biases exactly.
        tempering: Your sampler draws cells by their size to this power. 1 is ordinary sampling.
    """

    meta_field = "biases"
    takes_soft_targets = True
    offsets: Tensor
    keys: Tensor | None
    """If made from a data set: the combinations of bias values that it has, each as one number."""
    place_values: Tensor | None

    def __init__(self, counts: ArrayLike, strength: float = 1.0, tempering: float = 1.0) -> None:
        super().__init__()
        sizes = checked_counts(counts, 2, "a table of training images in each group (rows) and class")
        sizes[sizes == 0] = sizes[sizes > 0].min(initial=1) / 2  # Rarer than any other, but not impossible.
        log_prior = torch.tensor(tempering * np.log(sizes), dtype=torch.float32).log_softmax(dim=1)
        self.register_buffer("offsets", strength * log_prior)
        self.register_buffer("keys", None)
        self.register_buffer("place_values", None)

    @classmethod
    def from_dataset(cls, train: MultiCelebA, **options: Any) -> LogitAdjustedLoss:
        """For the draws of `train.loader()` and `train.sampler()`."""
        rows = training_split(train)
        place_values = np.cumprod([1, *(len(bias.values) for bias in rows.grouping.biases)])[:-1]
        keys, groups = np.unique(rows.bias_values @ place_values, return_inverse=True)
        counts = np.zeros((len(keys) + 1, rows.grouping.num_classes))  # The last is for any other values.
        np.add.at(counts, (groups, rows.targets), rows.frequency)
        made = cls(counts, **options)
        made.keys, made.place_values = torch.tensor(keys), torch.tensor(place_values)
        return made

    def forward(self, output: Any, targets: Tensor, groups: Meta | Tensor) -> Tensor:
        """`output` is the model's: logits, or something that holds them."""
        return self._part_loss(targets, self._checked_numbers(groups, targets))(logits_of(output), ALL)

    def _begin(self, model: nn.Module, parts: list[Part], targets: Tensor, groups: Tensor) -> PartLoss:
        return self._part_loss(targets, groups)

    @property
    def _num_groups(self) -> int:
        return len(self.offsets)

    def _numbers(self, groups: Meta | Tensor, targets: Tensor) -> Tensor:
        if self.keys is None or self.place_values is None:
            return super()._numbers(groups, targets)
        values = self._labels(groups, (len(targets), len(self.place_values)), targets.device)
        keys = (values * self.place_values).sum(dim=1).where((values != UNKNOWN).all(dim=1), UNKNOWN)
        places = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return places.where(self.keys[places] == keys, len(self.keys))

    def _part_loss(self, targets: Tensor, groups: Tensor) -> PartLoss:
        count = torch.full((), len(targets), dtype=torch.float32, device=targets.device)
        count = averaged(count) if self._is_learning else count

        def loss(logits: Tensor, rows: slice) -> Tensor:
            if logits.shape[1] != self.offsets.shape[1]:
                raise UserError(
                    f"The model has {logits.shape[1]} outputs, and the data {self.offsets.shape[1]} classes. "
                    "Give it one output for each class."
                )
            adjusted = logits + self.offsets.index_select(0, groups[rows])  # Indexing would accept -1.
            return F.cross_entropy(adjusted, targets[rows], reduction="sum") / count

        return loss
