"""GradNorm (Chen et al., ICML 2018)."""

import torch
from torch import Tensor

from reference_training.weighting.base import Weighting
from reference_training.weighting.losses import GroupLosses, Reduction


class GradNormWeighting(Weighting):
    """Moves the weights, which sum to the number of groups, so that slow groups get larger gradients.

    The original form steps on the weights themselves, and measures gradients at the last layer. LibMTL's
    form (`softmax`) steps on their logits, and measures them over the whole network.
    """

    first_losses: Tensor

    def __init__(
        self, num_groups: int, lr: float, reduction: Reduction, softmax: bool, alpha: float = 1.5
    ) -> None:
        super().__init__(num_groups, reduction)
        self.lr, self.softmax, self.alpha = lr, softmax, alpha
        self.weights.fill_(1)
        self.register_buffer("first_losses", torch.zeros(num_groups))

    def apply_rule(self, losses: GroupLosses) -> Tensor:
        last_layer = [parameter for parameter in losses.parameters if parameter.ndim > 1][-1:]
        norms = losses.gradients(None if self.softmax else last_layer).norm(dim=1)
        loss = super().apply_rule(losses)
        values = losses.whole
        self.first_losses.copy_(torch.where(self.first_losses > 0, self.first_losses, values))
        self.update(norms, values / self.first_losses.clamp(min=1e-12), losses.present)
        return loss

    def update(self, norms: Tensor, loss_ratios: Tensor, present: Tensor) -> None:
        weights, count = self.weights, present.sum()
        rates = loss_ratios / (loss_ratios.sum() / count).clamp(min=1e-12)
        targets = (weights * norms).sum() / count * rates**self.alpha
        slopes = (weights * norms - targets).sign() * norms
        if self.softmax:
            weights = weights * (-self.lr * weights * (slopes - (weights * slopes).mean())).exp()
        else:
            weights = (weights - self.lr * slopes).clamp(min=1e-4)
        self.weights.copy_(weights / weights.mean())
