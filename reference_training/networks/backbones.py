"""Networks from images to pooled features. A factory gives one for images of a side, and its width."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from multiceleba._util.errors import UserError
from reference_training.networks.factories import factory_of
from reference_training.networks.stem import FoldedStem

# torchvision's IMAGENET1K_V1 weights, which the paper starts from.
_PAPER_WEIGHTS = {
    "resnet18": "timm/resnet18.tv_in1k@bbd144b3e5565108aad885f145491d11bc6ce807",
    "resnet50": "timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}


def make_backbone(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    return globals()[factory_of(name).function](name, size, pretrained)


class SideBySide(nn.ModuleList):
    """Several backbones, with their features end to end."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([backbone(images) for backbone in self], dim=1)


class _PixelByPixel(nn.Module):
    """Flattens in the order in which training keeps images, which needs no copy."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


def mlp(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    layers = [layer for width in (3 * size**2, 100, 100) for layer in (nn.Linear(width, 100), nn.ReLU())]
    return nn.Sequential(_PixelByPixel(), *layers), 100


def pixelnet(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    """It sees every second pixel, each on its own: colour, and no shape."""
    layers = [
        layer
        for before, after in pairwise((3, 16, 32, 64))
        for layer in (nn.Conv2d(before, after, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
    ]
    return nn.Sequential(nn.MaxPool2d(1, stride=2), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 64


def bagnet(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    """ResNet-18 cut down to patches of 43 pixels, after Brendel and Bethge (2019): texture, and no shape."""
    network, width = papers_resnet("resnet18", size, pretrained=False)
    for stage in range(1, 5):
        for position, block in enumerate(getattr(network, f"layer{stage}")):
            for conv in ["conv2"] if position == 0 and stage < 4 else ["conv1", "conv2"]:
                old = getattr(block, conv)
                setattr(block, conv, nn.Conv2d(old.in_channels, old.out_channels, 1, old.stride, bias=False))
    return network, width


def papers_resnet(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    """Without weights, it starts as torchvision's does."""
    pinned = {"hf_hub_id": _PAPER_WEIGHTS[name]}
    network = _timm(f"{name}.tv_in1k", size, pretrained, pretrained_cfg_overlay=pinned, zero_init_last=False)
    network.conv1 = FoldedStem.replacing(network.conv1)
    return network, network.num_features


@torch.no_grad()
def from_timm(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    network = _timm(name, size, pretrained)
    try:
        width = network.eval()(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UserError(f"{name} cannot take {size} pixels: {error}. Choose another --resolution.") from None
    return network.train(), width


def _timm(name: str, size: int, pretrained: bool, **options: Any) -> Any:
    import timm

    if not timm.is_model(name):
        raise UserError(f"Unknown model {name!r}. Use resnet18, resnet50, mlp or one of timm.list_models().")
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # The Hub's HTTP client raises its own kinds.
        raise UserError(
            f"Cannot load {name}: {error}\nWithout a network, pass --weights FILE or --no-pretrained."
        ) from error
