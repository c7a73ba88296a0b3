"""CDvG: ignore what a translator between classes changes, which is the bias (Jung et al., 2023)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import Count, Fraction, NonNegative, Positive
from reference_training.data.split import Batch
from reference_training.engine.method import Method, Stage, descend
from reference_training.engine.schedule import unscheduled
from reference_training.parts.contrastive import nt_xent, projection_head
from reference_training.parts.stargan import Critic, Generator, critic_loss, generator_loss

_TRANSLATOR_BATCH, _CRITIC_STEPS = 16, 5


@dataclass
class CDvG(Method, name="cdvg"):
    """Settings of cdvg, and of its StarGAN translator."""

    translator_steps: Count = 200_000
    """Steps of 16 images, on top of epochs or steps."""
    translator_lr: Positive = 1e-4
    """Adam's rate for the translator's generator and critic."""
    translator_size: Count | None = None
    """The side at which images are translated. None: the model's."""
    translator_width: Count = 64
    """Channels of the generator's and the critic's first layers."""
    residual_blocks: Count = 6
    """The number of residual blocks in the generator."""
    critic_layers: Count = 5
    """The critic's layers, each of which halves the image."""
    reconstruction: NonNegative = 10.0
    """The weight of the loss on translating there and back."""
    anchoring: Fraction = 0.05
    """The share of the translator's steps in which that weight also holds a translation to its original."""
    projection: tuple[Count, ...] = (512, 128)
    """The widths of the projection head's layers."""
    temperature: Positive = 0.01
    """The temperature of the contrastive loss."""
    translated_weight: NonNegative = 1.0
    """The weight of the cross-entropy on translated images."""
    contrast: NonNegative = 1.0
    """The weight of the contrastive loss."""

    needs_pixels = True
    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-3, "weight_decay": 0, "schedule": "cosine", "batch_size": 64},
        "quick": {
            "steps": 120, "eval_every": 24, "translator_steps": 1000, "translator_size": 64,
            "translator_width": 16, "residual_blocks": 3,
        },
    }  # fmt: skip

    def setup(self) -> None:
        classes, width = self.data.num_classes, self.translator_width
        self.size = 4 * max(2, math.ceil((self.translator_size or self.data.size) / 4))
        self.generator = Generator(classes, width, self.residual_blocks).to(self.device)
        self.critic = Critic(classes, width, self.critic_layers, self.size).to(self.device)
        self.translator_optimizers = [
            unscheduled(
                torch.optim.Adam(network.parameters(), self.translator_lr, (0.5, 0.999), foreach=True)
            )
            for network in (self.generator, self.critic)
        ]
        self.head = projection_head([self.model.width, *self.projection]).to(self.device)
        self.head_optimizer = self.context.new_optimizer(self.head)

    def stages(self) -> Iterator[Stage]:
        sampler = self.data.ordinary(batch_size=_TRANSLATOR_BATCH)
        yield Stage(sampler, self.translator_steps, selects=False, step=self.translator_step)
        del self.critic, self.translator_optimizers
        yield from super().stages()

    def translator_step(self, batch: Batch) -> Tensor:
        real, classes = self.for_translator(batch.images), batch.targets
        wanted = classes[torch.randperm(len(classes), device=self.device)]
        trains_generator = (batch.step + 1) % _CRITIC_STEPS == 0
        with torch.set_grad_enabled(trains_generator):
            fake = self.generator(real, wanted)
        loss = descend(critic_loss(self.critic, real, classes, fake.detach()), self.translator_optimizers[1])
        if trains_generator:
            returned = self.generator(fake, classes)
            fooling = generator_loss(self.critic, real, fake, wanted, returned, self.reconstruction)
            # A negative of the image also survives the round trip, and some seeds settle on that.
            if batch.step < self.anchoring * self.translator_steps:
                fooling = fooling + self.reconstruction * F.l1_loss(fake, real)
            descend(fooling, self.translator_optimizers[0])
        return loss

    def step(self, batch: Batch) -> Tensor:
        translated = self.translate(batch.images, torch.randint_like(batch.targets, self.data.num_classes))
        features = self.model.features(torch.cat([batch.images, translated]))
        plain, changed = (
            F.cross_entropy(logits, batch.targets) for logits in self.model.head(features).chunk(2)
        )
        loss = (
            plain
            + self.translated_weight * changed
            + self.contrast * nt_xent(self.head(features), self.temperature)
        )
        return descend(loss, self.optimizer, self.head_optimizer)

    @torch.no_grad()
    def translate(self, images: Tensor, classes: Tensor) -> Tensor:
        with self.model.precision(self.device):
            redrawn = self.generator(self.for_translator(images), classes).float()
        return self.context.normalisation.apply((_resized(redrawn, images.shape[-1]) + 1) / 2)

    def for_translator(self, images: Tensor) -> Tensor:
        return 2 * _resized(self.context.normalisation.undo(images), self.size) - 1


def _resized(images: Tensor, size: int) -> Tensor:
    return (
        images if images.shape[-1] == size else F.interpolate(images, size, mode="bilinear", antialias=True)
    )
