"""From whatever a network returns to one vector for each image."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiceleba._util.errors import UserError

_FIELDS = ("image_embeds", "pooler_output", "last_hidden_state", "features", "logits")
_TRIAL_IMAGES = 5  # Seldom the length of another axis, so that a misplaced batch shows.


class Pooled(nn.Module):
    """Anyone's network as a backbone."""

    not_saved = ("blueprint", "pretrained_cfg")

    def __init__(
        self, network: nn.Module, normalisation: Mapping[str, Any], blueprint: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self.pretrained_cfg = {name: normalisation[name] for name in ("mean", "std") if name in normalisation}
        self.blueprint = blueprint
        # Without it, transformers' models with learnt positions take only the size of their pretraining.
        takes = inspect.signature(network.forward).parameters if hasattr(network, "name_or_path") else ()
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}

    def forward(self, images: Tensor) -> Tensor:
        values = _channels_first(_tensor_in(self.output(images)), self.network)
        return (
            values.mean(dim=(2, 3))
            if values.ndim == 4
            else values.mean(dim=1)
            if values.ndim == 3
            else values
        )

    def output(self, images: Tensor) -> Any:
        # The trainer keeps channels last in memory, on which a network's `view` would fail.
        return self.network(images.contiguous(), **self._options)


def on_grid(backbone: nn.Module, images: Tensor, grid: int) -> Tensor:
    """The last feature map, or the tokens of the image's patches, averaged in grid by grid boxes."""
    network: Any = backbone.network if isinstance(backbone, Pooled) else backbone
    whole = backbone.output if isinstance(backbone, Pooled) else backbone
    output = getattr(network, "forward_features", whole)(images)
    values = _channels_first(_tensor_in(getattr(output, "last_hidden_state", output)), network)
    if values.ndim == 3:  # Class and register tokens come first.
        side = math.isqrt(values.shape[1])
        values = values[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
    if values.ndim != 4 or grid > min(values.shape[2:]):
        found = "{} by {}".format(*values.shape[2:]) if values.ndim == 4 else "none"
        raise UserError(
            f"--grid {grid} needs a feature map of at least that size, and this network gives {found}. "
            "Lower it, or raise --resolution."
        )
    return F.adaptive_avg_pool2d(values, grid).flatten(1)


@torch.no_grad()
def grid_width(backbone: nn.Module, size: int, grid: int) -> int:
    width = on_grid(backbone.eval(), trial_images(size, count=1), grid).shape[1]
    backbone.train()
    return width


def _channels_first(values: Tensor, network: nn.Module) -> Tensor:
    if values.ndim != 4:
        return values
    first, middle, last = values.shape[1:]
    has_channels_last = first == middle != last or getattr(network, "output_fmt", "") == "NHWC"
    return values.permute(0, 3, 1, 2) if has_channels_last else values


def _tensor_in(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output
    for name in _FIELDS:
        part = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if isinstance(part, Tensor):
            return part
    parts = list(output.values()) if isinstance(output, Mapping) else output
    if isinstance(parts, list | tuple) and len(parts) == 1:
        return _tensor_in(parts[0])
    raise UserError(
        f"The network returns a {type(output).__name__}, and it is not clear which part holds the features. "
        f"Return one tensor, or name one {', '.join(_FIELDS[:-1])} or {_FIELDS[-1]}."
    )


def trial_images(size: int, count: int = _TRIAL_IMAGES) -> Tensor:
    """The same on every machine, and drawn from no generator."""
    return torch.arange(count * 3 * size**2).mul(37).remainder(101).div(50).sub(1).view(count, 3, size, size)


@torch.no_grad()
def with_width(backbone: nn.Module, name: str, size: int) -> tuple[nn.Module, int]:
    """The backbone in training mode and its number of features, or a refusal of what cannot be used."""
    try:
        with torch.random.fork_rng([]):
            features = backbone.eval()(trial_images(size))
    except UserError:
        raise
    except Exception as error:  # It is anyone's code.
        raise UserError(
            f"{name} cannot take {size} pixels: {error}\nIt gets one float32 batch of shape "
            f"(images, 3, {size}, {size}), at first on the CPU. Choose another --resolution or --model."
        ) from error
    is_matrix = features.ndim == 2 and len(features) == _TRIAL_IMAGES and features.numel() > 0
    if not (is_matrix and features.is_floating_point()):
        raise UserError(
            f"For {_TRIAL_IMAGES} images, {name} gives {features.dtype} of shape {tuple(features.shape)}. It "
            "must give real numbers: for each image a vector, a sequence of tokens or a feature map."
        )
    return backbone.train(), features.shape[1]
