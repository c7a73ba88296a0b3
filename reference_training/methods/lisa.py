"""LISA: mix images that differ only in class, or only in their biases (Yao et al., 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F

from reference_training.config.schema import DECAYED_SGD, Config, Fraction, Positive
from reference_training.data.split import Batch, Sampler, stream
from reference_training.engine.method import Method


@dataclass
class LISA(Method, name="lisa", distributed=True):
    """Settings of lisa. The network sees batch_size mixed images in a step."""

    mixing: Literal["mixup", "cutmix"] = "mixup"
    """Blend whole images, or exchange a box."""
    mix_alpha: Positive = 2.0
    """The mixing share is drawn from Beta(mix_alpha, mix_alpha)."""
    same_class: Fraction = 0.5
    """How often a step pairs images of one class, not images with the same biases."""

    uses_bias_labels = True
    batch_parts = 2
    presets = {"quick": DECAYED_SGD}
    search = {"mixing": ("mixup", "cutmix"), "same_class": (0.25, 0.5, 0.75)}

    @property
    def needs_pixels(self) -> bool:  # type: ignore[override]
        return self.mixing == "cutmix"

    def searched(self, config: Config) -> dict[str, tuple[Any, ...]]:
        return self.search | ({"mixing": ("mixup",)} if config.features else {})

    def setup(self) -> None:
        self.groups = self.data.groups("class-bias")
        alpha = torch.tensor(self.mix_alpha, device=self.context.hardware.full_device)
        self.shares = torch.distributions.Beta(alpha, alpha, validate_args=False)

    def sampler(self) -> Sampler:
        """A batch is the pairs' first images, equally many from each group, and then their partners."""
        members = self.groups.members()
        firsts = [rows[0] for rows in members]
        classes, biases = self.data.classes[firsts], self.data.bias_values[firsts]
        same_class, same_bias = classes[:, None] == classes, biases[:, None] == biases
        # A group with no eligible partner is mixed with itself, so that it is still learnt.
        strategies = [
            np.where(eligible.any(axis=1, keepdims=True), eligible, np.eye(len(members), dtype=bool))
            for eligible in (same_class & ~same_bias.any(axis=2), ~same_class & same_bias.all(axis=2))
        ]
        pairs = max(1, self.context.config.batch_size // (2 if self.mixing == "cutmix" else 1))

        def batches(rng: np.random.Generator) -> Iterator[np.ndarray]:
            streams = [stream(np.ones(len(rows)), 1)(rng) for rows in members]
            while True:
                eligible = strategies[int(rng.random() >= self.same_class)]
                partners = (eligible * (1 + rng.random(eligible.shape))).argmax(axis=1)
                groups = np.resize(rng.permutation(len(members)), pairs)
                yield np.concatenate([members[g][next(streams[g])] for g in (*groups, *partners[groups])])

        return batches

    def loss(self, batch: Batch) -> torch.Tensor:
        first, second = batch.images.chunk(2)
        classes = torch.arange(self.data.num_classes, device=self.device)
        labels = (batch.targets[:, None] == classes).float()
        if self.mixing == "mixup":
            shares = self.shares.sample((len(first),)).to(self.device)
            images = torch.lerp(second, first, shares.view(-1, *[1] * (first.ndim - 1)))
            return blended_loss(self.model(images), labels[: len(first)], labels[len(first) :], shares)
        pair_of_groups = torch.minimum(*self.groups.of(batch).chunk(2))  # These share a box.
        centres = torch.randint(first.shape[-1], (len(self.groups), 2), device=self.device)
        kept = self.shares.sample((len(self.groups),)).to(self.device)
        boxes = box_masks(first.shape[-1], kept, centres)[pair_of_groups]
        images = torch.cat(
            [torch.where(boxes[:, None], second, first), torch.where(boxes[:, None], first, second)]
        )
        shares = 1 - boxes.float().mean(dim=(1, 2))
        return blended_loss(self.model(images), labels, labels.roll(len(first), 0), shares.repeat(2))


def blended_loss(
    logits: torch.Tensor, first: torch.Tensor, second: torch.Tensor, shares: torch.Tensor
) -> torch.Tensor:
    return F.cross_entropy(logits, torch.lerp(second, first, shares[:, None]))


def box_masks(side: int, shares: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """Square boxes that would cover 1 - share of an image, if its edges did not clip them."""
    reach = ((side * (1 - shares).sqrt()).floor() // 2)[:, None, None]
    offsets = torch.arange(side, device=shares.device) - centres[:, :, None]
    inside = (offsets >= -reach) & (offsets < reach)
    return inside[:, 0, :, None] & inside[:, 1, None, :]
