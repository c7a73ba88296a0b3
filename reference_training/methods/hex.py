"""HEX: train on the part of the logits that texture statistics cannot explain (Wang et al., 2019)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiceleba._util.errors import UserError
from reference_training.config.schema import Positive, SeveralCount
from reference_training.data.split import Batch
from reference_training.engine.method import Method, descend

_TEXTURE_FEATURES = 32


@dataclass
class HEX(Method, name="hex"):
    """Settings of hex. Its texture branch sees no colour."""

    grey_levels: SeveralCount = 16
    """V: the side of the co-occurrence matrix."""
    texture_size: SeveralCount = 32
    """The texture branch sees the image at this side, at most."""
    ridge: Positive = 1e-4
    """A small penalty that keeps the projection defined."""

    network = {"unit_features": True}
    needs_pixels = True
    presets = {"paper": {"optimizer": "adam", "lr": 1e-4, "weight_decay": 0, "batch_size": 128}}

    def setup(self) -> None:
        if self.context.config.batch_size <= self.data.num_classes:
            raise UserError("HEX's projection needs more images in a batch than there are classes.")
        self.texture = TextureBranch(self.grey_levels, self.data.num_classes).to(self.device)
        self.texture_optimizer = self.context.new_optimizer(self.texture)

    def step(self, batch: Batch) -> Tensor:
        grey = self.context.normalisation.undo(batch.images).mean(dim=1, keepdim=True)
        texture = self.texture(F.adaptive_avg_pool2d(grey, min(self.texture_size, grey.shape[-1]))[:, 0])
        # The authors' one layer over both features is the sum of two, of which only the model's has a bias.
        both = self.model(batch.images) + texture, texture + self.model.head.bias
        joint, texture = (logits.to(self.context.hardware.full_device) for logits in both)
        logits = residual(joint, texture, self.ridge).to(self.device)
        return descend(F.cross_entropy(logits, batch.targets), self.optimizer, self.texture_optimizer)


def residual(logits: Tensor, texture_logits: Tensor, ridge: float) -> Tensor:
    """What is left of each column, across the batch, after regression on the texture's columns."""
    basis = texture_logits.double()  # Its columns start nearly parallel.
    gram = basis.T @ basis + ridge * torch.eye(basis.shape[1], device=basis.device)
    return logits - (basis @ torch.linalg.solve_ex(gram, basis.T @ logits.double()).result).to(logits.dtype)


class TextureBranch(nn.Module):
    """Logits from a grey-level co-occurrence matrix whose thresholds are learnt."""

    def __init__(self, levels: int, num_classes: int) -> None:
        super().__init__()
        self.thresholds = nn.Parameter(levels * torch.rand(2, 1, levels, 1))
        self.features = nn.Linear(levels**2, _TEXTURE_FEATURES)
        self.head = nn.Linear(_TEXTURE_FEATURES, num_classes, bias=False)

    def forward(self, grey: Tensor) -> Tensor:
        pixels = grey.flatten(1)
        levels = (
            pixels / pixels.amax(dim=1, keepdim=True).clamp(min=1e-6) * (self.thresholds.shape[2] - 1)
        ).round()
        both = torch.stack([levels - levels.roll(-1, 1), levels])
        steps, heights = (both[:, :, None] - self.thresholds).clamp(1e-5, 1)
        matrix = steps @ heights.transpose(1, 2) / pixels.shape[1]
        return self.head(F.normalize(self.features(matrix.flatten(1)).relu(), dim=1))
