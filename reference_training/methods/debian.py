"""DebiAN: a second network finds subgroups that the classifier treats unequally (Li et al., 2022)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from multiceleba._util.errors import UserError
from multiceleba.loading.ranks import whole_batch
from reference_training.config.schema import NonNegative
from reference_training.data.split import Batch, Sampler, end_to_end
from reference_training.engine.method import Method, descend

_EPSILON = 1e-6


@dataclass
class DebiAN(Method, name="debian", distributed=True):
    """Settings of debian."""

    balance: NonNegative = 1.0
    """The weight of the penalty on subgroups of unequal size."""
    two_class_form: bool = False
    """As the authors' code for faces: both classes share one membership, and their penalties are summed."""

    batch_parts = 2
    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-4, "weight_decay": 1e-4},
        "quick": {"steps": 180, "eval_every": 18},
    }

    def setup(self) -> None:
        if self.two_class_form and self.data.num_classes != 2:
            raise UserError(f"There are {self.data.num_classes} classes, so leave out --two-class-form.")
        outputs = 1 if self.two_class_form else self.data.num_classes
        self.discoverer = self.context.new_model(num_classes=outputs)
        self.discoverer_optimizer = self.context.new_optimizer(self.discoverer)

    def sampler(self) -> Sampler:
        """Two independent batches, end to end: the classifier's, then the discoverer's."""
        return end_to_end(self.data.ordinary(), self.data.ordinary())

    def step(self, batch: Batch) -> Tensor:
        (images, other_images), (targets, other_targets) = batch.images.chunk(2), batch.targets.chunk(2)
        with torch.no_grad():
            membership = self.membership(self.discoverer.eval()(images), targets)
        losses = F.cross_entropy(self.model.train()(images), targets, reduction="none")
        losses, membership, targets = map(whole_batch, (losses, membership, targets))
        split = Subgroups((-losses.detach()).exp(), membership, targets, self.data.num_classes)
        loss = descend((split.weights() * losses).mean(), self.optimizer)

        with torch.no_grad():
            confidence = _of_class(self.model.eval()(other_images).softmax(dim=1), other_targets)
        membership = self.membership(self.discoverer.train()(other_images), other_targets)
        confidence, membership, other_targets = map(whole_batch, (confidence, membership, other_targets))
        split = Subgroups(confidence, membership, other_targets, self.data.num_classes)
        gap, imbalance = split.penalties(summed=self.two_class_form)
        descend(gap + self.balance * imbalance, self.discoverer_optimizer)
        return loss

    def membership(self, logits: Tensor, targets: Tensor) -> Tensor:
        return _of_class(logits.expand(-1, self.data.num_classes), targets).sigmoid()


class Subgroups:
    """Each class of a batch, split softly in two by `membership`."""

    def __init__(self, confidence: Tensor, membership: Tensor, targets: Tensor, num_classes: int) -> None:
        def by_class(values: Tensor) -> Tensor:
            return values.new_zeros(num_classes).index_add(0, targets, values)

        inside, outside = (
            by_class(m * confidence) / (by_class(m) + _EPSILON) for m in (membership, 1 - membership)
        )
        self._membership, self._targets = membership, targets
        self._advantage = inside - outside
        self._sizes = by_class(torch.ones_like(membership))
        self._share_inside = by_class(membership) / self._sizes.clamp(min=1)

    def weights(self) -> Tensor:
        """From 1 to 2, the more an image belongs to the worse-served side."""
        return 1 + torch.where(self._advantage[self._targets] > 0, 1 - self._membership, self._membership)

    def penalties(self, summed: bool) -> tuple[Tensor, Tensor]:
        """For sides that are served alike, and for sides of unequal size: means or sums over classes."""
        present = self._sizes.sign() / (1 if summed else self._sizes.count_nonzero())
        gap = -(_EPSILON + self._advantage.abs()).log()
        imbalance = -(_EPSILON + (1 - (2 * self._share_inside - 1).abs())).log()
        return present @ gap, present @ imbalance


def _of_class(outputs: Tensor, targets: Tensor) -> Tensor:
    return outputs.gather(1, targets[:, None])[:, 0]
