"""SelecMix's pairing and mixing (Hwang et al., 2022), for any measure of how alike biases are."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import Count, Fraction
from reference_training.data.split import Batch, Sampler
from reference_training.engine.method import Method, descend
from reference_training.parts.difficulty import BiasedTwin

_MIXED_WEIGHT_ON_LFF = 0.1


@dataclass
class SelectiveMixup(Method):
    """A step trains on batch_size images, whose partners come from a larger pool."""

    pool: Count = 4
    """The pool's size, in batches."""
    base: Literal["erm", "lff"] = "erm"
    """erm learns from mixed images only. lff adds a tenth of their loss to LfF's."""
    gce_q: Fraction = 0.7
    """How strongly the networks that are meant to learn the bias favour what is easy."""

    search = {"base": ("erm", "lff")}

    def setup(self) -> None:
        if self.base == "lff":
            self.twin = BiasedTwin(self.context.new_model(), self.data, self.gce_q)
            self.twin_optimizer = self.context.new_optimizer(self.twin)

    def sampler(self) -> Sampler:
        return self.data.ordinary(batch_size=self.pool * self.context.config.batch_size)

    def preference(self, pool: Batch, count: int, alike: bool) -> Tensor:
        """For the first `count` images against all: how alike, or how unlike, their biases are.

        A pair that will not do has minus infinity.
        """
        raise NotImplementedError

    def step(self, batch: Batch) -> Tensor:
        own, within_class = batch.head(self.context.config.batch_size), bool(torch.rand(()) < 0.5)
        chosen = partners(
            self.preference(batch, len(own.rows), not within_class), batch.targets, within_class
        )
        shares = 0.5 * torch.rand(len(chosen), *[1] * (own.images.ndim - 1), device=self.device)
        mixed = torch.lerp(batch.images[chosen], own.images, shares)
        with torch.set_grad_enabled(self.base == "lff"):  # With erm, this only moves batch norm's statistics.
            unmixed = self.twin.loss(self.model, own) if self.base == "lff" else self.model(own.images)
        loss = F.cross_entropy(self.model(mixed), batch.targets[chosen])
        if self.base == "erm":
            return descend(loss, self.optimizer)
        return descend(_MIXED_WEIGHT_ON_LFF * loss + unmixed, self.optimizer, self.twin_optimizer)


def partners(preference: Tensor, targets: Tensor, within_class: bool) -> Tensor:
    """Each row's best column, of its own class or else of another. Without one, itself."""
    same_class = targets[: len(preference), None] == targets
    best = preference.masked_fill(same_class != within_class, -torch.inf).max(dim=1)
    return torch.where(
        best.values.isfinite(), best.indices, torch.arange(len(preference), device=targets.device)
    )
