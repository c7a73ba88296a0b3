"""The paper's rule: Kim et al., ICML 2024, Algorithm 1 and equations 4 and 5."""

from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from multiceleba._util.errors import UserError
from multiceleba.loading.dataset import MultiCelebA
from multiceleba.loading.meta import Meta
from reference_training.weighting.base import Weighting
from reference_training.weighting.calls import Aside, Inputs, Part, Tensors, run
from reference_training.weighting.criterion import Criterion, PartLoss, training_split
from reference_training.weighting.losses import ALL, GroupLosses, GroupMeans, Reduction
from reference_training.weighting.slopes import Slopes, losses_and_gradient, whole_gradient


def authors_reduction(num_classes: int, num_biases: int) -> Reduction:
    return "sum" if num_classes == 2 and num_biases <= 2 else "mean"


class MOOWeighting(Weighting, Criterion):
    """Descends on `w . L + c * multiplier * |w . grad L|^2` in the logits of the weights `w`.

    The inner products of the groups' gradients with their weighted sum come from one forward-mode
    pass, so the cost does not depend on the number of groups. A model without forward mode takes a
    backward pass for each group instead.

    Args:
        num_groups: Groups are numbered from 0.
        lr: The rate for the weights and the multiplier, the paper's eta2.
        period: The weights change on steps 0, `period`, 2 * `period`, ... of each epoch.
        steps_per_epoch: By default, training is one long epoch.
        reduction: "sum" or "mean" of the classes' mean losses within a group, or "pooled" over images.
        loss_term: The factor on the first term. 0 leaves it out.
        gradient_term: The factor c on the second term. 0 leaves it out.
        compile: Compile the forward-mode pass. Every batch must then have the same shape.
    """

    meta_field = "group"
    logits: Tensor
    multiplier: Tensor

    def __init__(
        self,
        num_groups: int,
        lr: float = 0.01,
        period: int = 10,
        *,
        steps_per_epoch: int | None = None,
        reduction: Reduction = "sum",
        loss_term: float = 1.0,
        gradient_term: float = 1.0,
        compile: bool = False,
    ) -> None:
        if isinstance(num_groups, MultiCelebA) or num_groups < 1:
            raise UserError("Give the number of groups, or use `MOOWeighting.from_dataset(train)`.")
        if period < 1 or reduction not in get_args(Reduction):
            raise UserError(f"`period` must be at least 1, and `reduction` one of {get_args(Reduction)}.")
        super().__init__(num_groups, reduction)
        self.lr, self.period, self.steps_per_epoch = lr, period, steps_per_epoch
        self.loss_term, self.gradient_term = loss_term, gradient_term
        self.register_buffer("logits", torch.zeros(num_groups, dtype=torch.float32))
        self.register_buffer("multiplier", torch.zeros((), dtype=torch.float32))
        self._steps = 0  # On the host, so that asking whether an update is due waits for nothing.
        self._slopes = Slopes(compile)

    @classmethod
    def from_dataset(cls, train: MultiCelebA, **options: Any) -> MOOWeighting:
        """Over the G/C groups that have images, and by default with the authors' `reduction`."""
        rows = training_split(train)
        options.setdefault("reduction", authors_reduction(len(train.classes), len(train.biases)))
        made = cls(len(train.groups), **options)
        sizes = np.bincount(rows.group_ids, minlength=len(train.groups))
        made.logits[torch.from_numpy(sizes == 0)] = -torch.inf
        made.weights.copy_(made.logits.softmax(0))
        return made

    def forward(self, model: nn.Module, inputs: Inputs, targets: Tensor, groups: Meta | Tensor) -> Tensor:
        """Run the model, and return the weighted loss to backpropagate. Each call counts as a step."""
        self._check_call(model, inputs)
        loss_of = self._begin(model, [Part(inputs, ALL)], targets, self._checked_numbers(groups, targets))
        return loss_of(run(model, inputs), ALL)

    def backward(self, model: nn.Module, images: Inputs, targets: Tensor, groups: Meta | Tensor) -> Tensor:
        """In place of `zero_grad`, the forward pass and `loss.backward()`. Returns the loss, detached.

        An update reuses that gradient, and so takes one pass less than it does in `forward`.
        """
        self._check_call(model, images)
        return super().backward(model, images, targets, self._checked_numbers(groups, targets))

    def apply_rule(self, losses: GroupLosses) -> Tensor:
        loss = super().apply_rule(losses)
        if self._count_step():
            model = Aside(losses.model)
            self._update(losses.whole, whole_gradient(model.trained()), model, losses.parts, losses.means)
        return loss

    def _begin(self, model: nn.Module, parts: list[Part], targets: Tensor, groups: Tensor) -> PartLoss:
        weights = self.weights.clone()
        means = GroupMeans(targets, groups, len(weights), self.reduction, self._is_learning)
        if self._count_step():
            aside = Aside(model)
            self._update(*losses_and_gradient(aside, parts, means, weights), aside, parts, means)
        return lambda logits, rows: (weights * means.losses(logits, rows)).sum()

    @property
    def _num_groups(self) -> int:
        return len(self.weights)

    def _count_step(self) -> bool:
        """Whether the weights change on it."""
        if not self._is_learning:
            return False
        self._allow_undo()
        step, self._steps = self._steps, self._steps + 1
        return (step % self.steps_per_epoch if self.steps_per_epoch else step) % self.period == 0

    @torch.no_grad()
    def _update(
        self, losses: Tensor, gradient: Tensors, model: Aside, parts: list[Part], means: GroupMeans
    ) -> None:
        costs, multiplier = self.loss_term * losses, self.multiplier
        if self.gradient_term:
            slopes = self._slopes.along(gradient, model, parts, means)
            costs = costs + 2 * self.gradient_term * multiplier * slopes
            flat = torch.cat([part.flatten() for part in gradient.values()])
            multiplier = multiplier + self.lr * flat.to(costs.dtype).square().sum()
        # A group that is absent from the batch keeps its logit.
        shares = self.logits.masked_fill(~means.present, -torch.inf).softmax(0)
        change = self.lr * shares * (costs - (shares * costs).sum())
        is_finite = change.isfinite().all() & multiplier.isfinite()
        self.multiplier.copy_(multiplier.where(is_finite, self.multiplier))
        self.logits -= change.where(is_finite, 0)
        self.weights.copy_(self.logits.softmax(0))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._steps)

    def set_extra_state(self, state: Tensor) -> None:
        self._steps = int(state)
