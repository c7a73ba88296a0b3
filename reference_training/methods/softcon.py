"""SoftCon: pull together images of one class, the more their bias features differ (Hong and Yang, 2021)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import NonNegative, Positive
from reference_training.data.split import Batch, end_to_end
from reference_training.engine.method import Method, Stage, descend
from reference_training.parts.contrastive import equal_pairs, log_chances, pair_loss, similarities


@dataclass
class SoftCon(Method, name="softcon"):
    """Settings of softcon. A step has batch_size plain images, and two views of half as many others."""

    bias_model: str = "bagnet18"
    """bagnet18 sees texture, and pixelnet colour."""
    first_share: Positive = 1.0
    """That network's length of training, as a share of epochs or steps, and on top of them."""
    class_weight: NonNegative = 1.0
    """alpha: the weight of the cross-entropy."""
    temperature: Positive = 0.07
    """The contrastive loss divides cosine similarities by this."""
    rarity_cap: NonNegative = 0.0
    """R: images with a rare bias are contrasted up to this many times as often. 0: all alike."""

    needs_pixels = True
    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-3, "weight_decay": 1e-4, "batch_size": 128},
        "quick": {"steps": 160, "eval_every": 32, "first_share": 0.5},
    }
    search = {"class_weight": (0.01, 0.1, 1), "rarity_cap": (0, 10, 100)}
    not_saved = ("bias_features",)  # They are large, and `stages` computes them again.

    def stages(self) -> Iterator[Stage]:
        self.biased = self.context.new_side_model(self.bias_model)
        self.biased_optimizer = self.context.new_optimizer(self.biased)
        steps = math.ceil(self.first_share * self.context.steps)
        yield Stage(self.data.ordinary(), steps, selects=False, step=self.biased_step)
        self.bias_features = F.normalize(self.data.outputs(self.biased, features=True), dim=1)
        del self.biased, self.biased_optimizer
        contrasted = self.data.ordinary(
            self.copies(self.bias_features), max(1, self.context.config.batch_size // 2)
        )
        yield Stage(
            end_to_end(self.data.ordinary(), contrasted), self.context.steps, step=self.contrastive_step
        )

    def biased_step(self, batch: Batch) -> Tensor:
        return descend(F.cross_entropy(self.biased(batch.images), batch.targets), self.biased_optimizer)

    def copies(self, bias_features: Tensor) -> np.ndarray | None:
        """By the mean bias distance to a draw of 1,024 images of the same class."""
        if not self.rarity_cap:
            return None
        classes, features = self.data.classes, bias_features.cpu().numpy()
        rarity, rng = np.empty(len(classes)), np.random.default_rng(self.context.config.seed)
        for rows in (classes == target for target in np.unique(classes)):
            usual = features[next(self.data.ordinary(rows, 1024)(rng))].mean(axis=0)
            rarity[rows] = np.maximum(1 - features[rows] @ usual, 1e-6)
        return np.minimum(rarity, self.rarity_cap * rarity.min())

    def contrastive_step(self, batch: Batch) -> Tensor:
        size = self.context.config.batch_size
        views = self.context.normalisation.two_views(
            batch.images[size:], least_area=1, degrees=20, grey_chance=0
        )
        rows, targets = batch.rows[size:].repeat(2), batch.targets[size:].repeat(2)
        distances = (1 - similarities(self.bias_features[rows])).clamp(min=0) * (rows[:, None] != rows)
        pull = pair_loss(
            log_chances(self.model.features(views), self.temperature), distances * equal_pairs(targets)
        )
        plain = F.cross_entropy(self.model(batch.images[:size]), batch.targets[:size])
        return descend(self.class_weight * plain + pull, self.optimizer)
