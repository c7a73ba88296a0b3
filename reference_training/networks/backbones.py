"""The small backbones that need no weights from elsewhere."""

from itertools import pairwise

import torch
from torch import nn

from reference_training.networks.factories import Request, make_backbone


class SideBySide(nn.ModuleList):
    """Several backbones, with their features end to end."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([backbone(images) for backbone in self], dim=1)


class Standardise(nn.Module):
    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.mean) / self.deviation


def already_applied(name: str, request: Request) -> tuple[nn.Module, int]:
    """For inputs that are cached features."""
    return nn.Identity(), (request.blueprint or {})["width"]


class _PixelByPixel(nn.Module):
    """Flattens in the order in which training keeps images, which needs no copy."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


class _ScaledLinear(nn.Linear):
    """A linear layer of its inputs times `scale`. It scales the products, of which there are far fewer."""

    not_saved = ("_scale",)

    def __init__(self, inputs: int, outputs: int, scale: float) -> None:
        super().__init__(inputs, outputs)
        self._scale = scale

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        products = (self.weight @ inputs.T).T  # This way round, a CPU is faster with it and its gradient.
        return torch.add(self.bias.to(products.dtype), products, alpha=self._scale)


def mlp(name: str, request: Request) -> tuple[nn.Module, int]:
    first = _ScaledLinear(3 * request.size**2, 100, request.input_scale)
    layers = [layer for _ in range(2) for layer in (nn.Linear(100, 100), nn.ReLU())]
    return nn.Sequential(_PixelByPixel(), first, nn.ReLU(), *layers), 100


def pixelnet(name: str, request: Request) -> tuple[nn.Module, int]:
    """It sees every second pixel, each on its own: colour, and no shape."""
    layers = [
        layer
        for before, after in pairwise((3, 16, 32, 64))
        for layer in (nn.Conv2d(before, after, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
    ]
    return nn.Sequential(nn.MaxPool2d(1, stride=2), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 64


def bagnet(name: str, request: Request) -> tuple[nn.Module, int]:
    """ResNet-18 cut down to patches of 43 pixels, after Brendel and Bethge (2019): texture, and no shape."""
    network, width = make_backbone("resnet18", Request(request.size))
    for stage in range(1, 5):
        for position, block in enumerate(getattr(network, f"layer{stage}")):
            for conv in ["conv2"] if position == 0 and stage < 4 else ["conv1", "conv2"]:
                old = getattr(block, conv)
                setattr(block, conv, nn.Conv2d(old.in_channels, old.out_channels, 1, old.stride, bias=False))
    return network, width
