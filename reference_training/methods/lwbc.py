"""LWBC: weight the images that a committee of biased heads gets wrong (Kim et al., 2022)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference_training.config.schema import Count, Fraction, Positive
from reference_training.data.split import Batch
from reference_training.engine.method import Method, Stage, descend
from reference_training.networks.factories import is_pretrained
from reference_training.parts.byol import BYOL

_HIDDEN = 256
_AUTHORS: dict[str, Any] = {
    "optimizer": "adam",
    "lr": 6e-3,
    "weight_decay": 0,
    "batch_size": 256,
    "epochs": 30,
}


@dataclass
class LWBC(Method, name="lwbc"):
    """Settings of lwbc. The backbone is frozen, and only heads are trained with labels."""

    byol_epochs: Positive = 250.0
    """Self-supervised training of a backbone that is not pretrained. It comes on top of epochs or steps."""
    members: Count = 40
    """The committee's size, m."""
    subset_size: Count = 300
    """A member learns from this many images for each class, n."""
    smoothing: Positive = 0.02
    """alpha: an image's weight is 1 / (share of members that are right + alpha)."""
    distillation: Fraction = 0.6
    """lambda: the share of the committee's loss that imitates the main head."""
    temperature: Positive = 2.5
    """The temperature of that imitation."""
    logit_scale: Positive = 150.0
    """S, which makes up for features of unit length."""
    warm_up: Fraction = 1 / 6
    """The share of training in which only the committee learns. Imitation starts a fifth later still."""

    network = {"unit_features": True, "hidden_head": _HIDDEN}
    presets = {
        "paper": _AUTHORS | {"pretrained": False},
        "quick": {"byol_epochs": 4, "lr": 1e-3, "steps": 2000, "eval_every": 200},
    }
    search = {"subset_size": (30, 100, 300), "smoothing": (0.01, 0.02, 0.1)}
    not_saved = ("features",)  # They are large, and `stages` computes them again.

    def stages(self) -> Iterator[Stage]:
        if not (is_pretrained(self.context.config) or self.context.config.features):
            self.byol = BYOL(self.model).to(self.device)
            self.byol_optimizer = self.context.new_optimizer(self.byol)
            steps = math.ceil(self.byol_epochs * self.context.steps_per_epoch)
            yield Stage(self.data.ordinary(), steps, selects=False, step=self.byol_step)
            del self.byol, self.byol_optimizer
        self.committee = Committee(self.members, self.model.width, self.data.num_classes).to(self.device)
        self.committee_optimizer = self.context.new_optimizer(self.committee)
        self.features = self.data.outputs(self.model, features=True)
        step = partial(self.heads_step, self.subsets())
        yield Stage(self.data.ordinary(), self.context.steps, step=step)

    def byol_step(self, batch: Batch) -> Tensor:
        views = self.context.normalisation.two_views(batch.images, least_area=0.5, degrees=0, grey_chance=0.2)
        return descend(self.byol.loss(self.model, views), self.optimizer, self.byol_optimizer)

    def subsets(self) -> Tensor:
        """Whether each member (rows) learns from each training image."""
        draw = self.data.balanced(np.zeros(len(self.data), int), self.subset_size * self.data.num_classes)
        draws = draw(np.random.default_rng(self.context.config.seed))
        counts = np.array([np.bincount(next(draws), minlength=len(self.data)) for _ in range(self.members)])
        return torch.tensor(counts > 0, device=self.device)

    def heads_step(self, subsets: Tensor, batch: Batch) -> Tensor:
        features, inside = self.features[batch.rows], subsets[:, batch.rows]
        votes = self.logit_scale * self.committee(features)
        losses = F.cross_entropy(votes.transpose(1, 2), batch.targets.expand_as(inside), reduction="none")
        loss = ((inside * losses).sum(dim=1) / inside.sum(dim=1).clamp(min=1)).sum()
        progress = batch.step / self.context.steps
        if progress >= self.warm_up:
            weights = self.weights((votes.argmax(dim=2) == batch.targets).float().mean(dim=0))
            main = F.cross_entropy(
                self.logit_scale * self.model.head(features), batch.targets, reduction="none"
            )
            descend((weights * main).mean(), self.optimizer)
        if progress >= 1.2 * self.warm_up:
            teacher = self.logit_scale * self.model.head(features).detach()
            loss = torch.lerp(loss, self.imitation(votes, teacher, inside), self.distillation)
        return descend(loss, self.committee_optimizer)

    def weights(self, share_right: Tensor) -> Tensor:
        return 1 / (share_right + self.smoothing)

    def imitation(self, votes: Tensor, teacher: Tensor, inside: Tensor) -> Tensor:
        """Summed over members, on the images outside their subsets."""
        taught, learnt = ((logits / self.temperature).log_softmax(dim=-1) for logits in (teacher, votes))
        divergence = (taught.exp() * (taught - learnt)).sum(dim=2)
        return self.temperature**2 * (~inside * divergence).sum() / teacher.numel()


class Committee(nn.Module):
    """Heads like the main one, all computed at once."""

    def __init__(self, members: int, width: int, num_classes: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Parameter(torch.empty(members, a, b).uniform_(-(a**-0.5), a**-0.5))
            for a, b in ((width, _HIDDEN), (_HIDDEN, num_classes))
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.bmm(features.expand(len(self.first), -1, -1), self.first).relu_() @ self.second
