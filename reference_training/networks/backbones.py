"""Networks from images to pooled features."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from multiceleba._util.errors import UserError
from reference_training.networks.stem import FoldedStem

# torchvision's IMAGENET1K_V1 weights, which the paper starts from.
_PAPER_WEIGHTS = {
    "resnet18": "timm/resnet18.tv_in1k@bbd144b3e5565108aad885f145491d11bc6ce807",
    "resnet50": "timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}


def make_backbone(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    """The network for images of this side, and the number of its features."""
    if name == "mlp":
        layers = [layer for width in (3 * size**2, 100, 100) for layer in (nn.Linear(width, 100), nn.ReLU())]
        return nn.Sequential(_PixelByPixel(), *layers), 100
    if name == "pixelnet":
        return _pixelnet((3, 16, 32, 64)), 64
    if name == "bagnet18":
        return _bagnet(), 512
    return _from_timm(name, size, pretrained)


class SideBySide(nn.ModuleList):
    """Several backbones, with their features end to end."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([backbone(images) for backbone in self], dim=1)


class _PixelByPixel(nn.Module):
    """Flattens in the order in which training keeps images, which needs no copy."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


def _pixelnet(widths: Sequence[int]) -> nn.Module:
    """It sees every second pixel, each on its own: colour, and no shape."""
    layers = [
        layer
        for before, after in pairwise(widths)
        for layer in (nn.Conv2d(before, after, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
    ]
    return nn.Sequential(nn.MaxPool2d(1, stride=2), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _bagnet() -> nn.Module:
    """ResNet-18 cut down to patches of 43 pixels, after Brendel and Bethge (2019): texture, and no shape."""
    network: Any = _from_timm("resnet18", 224, pretrained=False)[0]
    for stage in range(1, 5):
        for position, block in enumerate(getattr(network, f"layer{stage}")):
            for name in ["conv2"] if position == 0 and stage < 4 else ["conv1", "conv2"]:
                wide = getattr(block, name)
                setattr(
                    block, name, nn.Conv2d(wide.in_channels, wide.out_channels, 1, wide.stride, bias=False)
                )
    return network


def _from_timm(name: str, size: int, pretrained: bool) -> tuple[nn.Module, int]:
    import timm

    options: dict[str, Any] = {}
    is_papers = name in _PAPER_WEIGHTS
    if is_papers:  # Without weights, start as torchvision does.
        options = {"pretrained_cfg_overlay": {"hf_hub_id": _PAPER_WEIGHTS[name]}, "zero_init_last": False}
        name = f"{name}.tv_in1k"
    if not timm.is_model(name):
        raise UserError(
            f"Unknown model {name!r}. Use resnet18, resnet50, mlp or a name from timm.list_models()."
        )
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        backbone = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # The Hub's HTTP client raises its own kinds.
        raise UserError(
            f"Cannot load {name}: {error}\nWithout a network, pass --weights FILE or --no-pretrained."
        ) from error
    if is_papers:
        backbone.conv1 = FoldedStem.replacing(backbone.conv1)
    else:
        _try_size(backbone, name, size)
    return backbone, getattr(backbone, "head_hidden_size", backbone.num_features)


@torch.no_grad()
def _try_size(backbone: nn.Module, name: str, size: int) -> None:
    try:
        backbone.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UserError(f"{name} cannot take {size} pixels: {error}. Choose another --resolution.") from None
    backbone.train()
