"""The paper's rule: Kim et al., ICML 2024, Algorithm 1 and equations 4 and 5."""

import torch
from torch import Tensor

from reference_training.weighting.base import Weighting
from reference_training.weighting.losses import GroupLosses, Reduction
from reference_training.weighting.tangent import OutputTangent


class MOOWeighting(Weighting):
    """Descends on `w . L + c * multiplier * |w . grad L|^2` in the logits of the weights `w`.

    The inner products of the groups' gradients with their weighted sum come from one forward-mode
    pass, so the cost does not depend on the number of groups.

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
        super().__init__(num_groups, reduction)
        self.lr, self.period, self.steps_per_epoch = lr, period, steps_per_epoch
        self.loss_term, self.gradient_term = loss_term, gradient_term
        self.register_buffer("logits", torch.zeros(num_groups))
        self.register_buffer("multiplier", torch.zeros(()))
        self._steps = 0  # On the host, so that asking whether an update is due waits for nothing.
        self._tangent = OutputTangent(compile)

    def apply_rule(self, losses: GroupLosses) -> Tensor:
        loss = super().apply_rule(losses)
        if (self._steps % self.steps_per_epoch if self.steps_per_epoch else self._steps) % self.period == 0:
            self._update(losses)
        self._steps += 1
        return loss

    @torch.no_grad()
    def _update(self, losses: GroupLosses) -> None:
        costs = self.loss_term * losses.values
        if self.gradient_term:
            costs = costs + 2 * self.gradient_term * self.multiplier * losses.slopes(self._tangent)
            gradient = torch.cat([p.grad.flatten() for p in losses.parameters if p.grad is not None])
            self.multiplier += self.lr * gradient.square().sum()
        # A group that is absent from the batch keeps its logit.
        shares = self.logits.masked_fill(~losses.present, -torch.inf).softmax(0)
        self.logits -= self.lr * shares * (costs - (shares * costs).sum())
        self.weights.copy_(self.logits.softmax(0))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._steps)

    def set_extra_state(self, state: Tensor) -> None:
        self._steps = int(state)
