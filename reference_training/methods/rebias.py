"""ReBias: be independent of a network that can only see the bias (Bahng et al., 2020)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import NonNegative, Positive
from reference_training.data.split import Batch
from reference_training.engine.method import Method, descend


@dataclass
class ReBias(Method, name="rebias"):
    """Settings of rebias."""

    bias_model: str = "bagnet18"
    """bagnet18 sees texture, and pixelnet colour."""
    independence: NonNegative = 1.0
    """lambda: the weight of the dependence in the model's loss."""
    pursuit: NonNegative = 1.0
    """lambda_g: the same in the biased network's, which seeks it."""
    kernel_width: Positive | None = None
    """sigma. None: each network's median distance in the batch."""

    needs_pixels = True
    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-3, "weight_decay": 1e-4, "batch_size": 128},
        "quick": {"steps": 180, "eval_every": 30},
    }
    search = {"independence": (1, 10, 100)}

    def setup(self) -> None:
        self.biased = self.context.new_side_model(self.bias_model)
        self.biased_optimizer = self.context.new_optimizer(self.biased)

    def step(self, batch: Batch) -> Tensor:
        # The model does not change between the two updates, so one pass of it serves both.
        features, theirs = self.model.features(batch.images), self.biased.features(batch.images)
        chase = self.pursuit * hsic(features.detach(), theirs, self.kernel_width)
        descend(F.cross_entropy(self.biased.head(theirs), batch.targets) - chase, self.biased_optimizer)
        with torch.no_grad():
            theirs = self.biased.features(batch.images)
        dependence = self.independence * hsic(features, theirs, self.kernel_width)
        return descend(F.cross_entropy(self.model.head(features), batch.targets) + dependence, self.optimizer)


def hsic(first: Tensor, second: Tensor, width: float | None) -> Tensor:
    """The unbiased estimate of Song et al. (2012), with Gaussian kernels. It needs four rows, or is 0."""
    n = len(first)
    if n < 4:
        return first.new_zeros(())
    a, b = _kernel(first, width), _kernel(second, width)
    spread = a.sum() * b.sum() / ((n - 1) * (n - 2)) - 2 * a.sum(dim=0) @ b.sum(dim=0) / (n - 2)
    return ((a * b).sum() + spread) / (n * (n - 3))


def _kernel(points: Tensor, width: float | None) -> Tensor:
    lengths = points.square().sum(dim=1)
    distances = (lengths[:, None] + lengths - 2 * points @ points.T).clamp(min=0)
    variance = (
        distances.detach().flatten().median(dim=0).values.clamp(min=1e-12) if width is None else width**2
    )
    return (-distances / (2 * variance)).exp() * (1 - torch.eye(len(points), device=points.device))
