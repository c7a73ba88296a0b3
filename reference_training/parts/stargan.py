"""StarGAN (Choi et al., 2018), with classes as its domains. Images run from -1 to 1."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_PENALTY_WEIGHT = 10


class Generator(nn.Module):
    """Redraws images as another class. Their side must be a multiple of 4."""

    def __init__(self, num_classes: int, width: int, blocks: int) -> None:
        super().__init__()
        self._num_classes = num_classes
        widths = [width, 2 * width, 4 * width]
        self.layers = nn.Sequential(
            _normed(nn.Conv2d(3 + num_classes, width, 7, padding=3, bias=False)),
            *(_normed(nn.Conv2d(a, b, 4, 2, 1, bias=False)) for a, b in pairwise(widths)),
            *(_Residual(widths[-1]) for _ in range(blocks)),
            *(_normed(nn.ConvTranspose2d(a, b, 4, 2, 1, bias=False)) for a, b in pairwise(widths[::-1])),
            nn.Conv2d(width, 3, 7, padding=3, bias=False),
            nn.Tanh(),
        )

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        chosen = classes[:, None] == torch.arange(self._num_classes, device=classes.device)
        planes = chosen.to(images.dtype)[:, :, None, None].expand(-1, -1, *images.shape[2:])
        return self.layers(torch.cat([images, planes], dim=1).contiguous(memory_format=torch.channels_last))


class Critic(nn.Module):
    """Says how real each image is, and which class it shows."""

    def __init__(self, num_classes: int, width: int, layers: int, size: int) -> None:
        super().__init__()
        layers = min(layers, size.bit_length() - 1)
        widths = [3, *(width << layer for layer in range(layers))]
        self.body = nn.Sequential(
            *(part for a, b in pairwise(widths) for part in (nn.Conv2d(a, b, 4, 2, 1), nn.LeakyReLU(0.01)))
        )
        self.realness = nn.Conv2d(widths[-1], 1, 3, padding=1, bias=False)
        self.classes = nn.Linear(widths[-1] * (size >> layers) ** 2, num_classes, bias=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(images)
        return self.realness(features), self.classes(features.flatten(1))


def critic_loss(critic: nn.Module, real: Tensor, classes: Tensor, fake: Tensor) -> Tensor:
    """Wasserstein's, with a penalty on the slope between real and fake images."""
    (real_map, fake_map), (logits, _) = (output.chunk(2) for output in critic(torch.cat([real, fake])))
    blends = torch.lerp(fake, real, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slopes,) = torch.autograd.grad(critic(blends)[0].sum(), blends, create_graph=True)
    penalty = (slopes.flatten(1).norm(dim=1) - 1).square().mean()
    return fake_map.mean() - real_map.mean() + F.cross_entropy(logits, classes) + _PENALTY_WEIGHT * penalty


def generator_loss(
    critic: nn.Module, real: Tensor, fake: Tensor, wanted: Tensor, returned: Tensor, reconstruction: float
) -> Tensor:
    """`fake` is `real` redrawn as the `wanted` classes, and `returned` is that redrawn as its own again."""
    realness, logits = critic(fake)
    return -realness.mean() + F.cross_entropy(logits, wanted) + reconstruction * F.l1_loss(returned, real)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (_normed(nn.Conv2d(width, width, 3, padding=1, bias=False)) for _ in range(2))
        self.layers = nn.Sequential(*first, *second[:-1])

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


def _normed(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.InstanceNorm2d(layer.out_channels, affine=True), nn.ReLU(inplace=True))
