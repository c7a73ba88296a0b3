"""From whatever a network returns to one vector for each image."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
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
        # The trainer keeps channels last in memory, on which a network's `view` would fail.
        values = _tensor_in(self.network(images.contiguous(), **self._options))
        if values.ndim == 4:
            first, middle, last = values.shape[1:]
            has_channels_last = first == middle != last or getattr(self.network, "output_fmt", "") == "NHWC"
            return values.mean(dim=(1, 2) if has_channels_last else (2, 3))
        return values.mean(dim=1) if values.ndim == 3 else values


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
