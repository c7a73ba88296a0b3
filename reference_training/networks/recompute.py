"""Large batches through a ResNet on a CPU: the largest activations are computed again, and not kept.

The paper's batch would take 12 GB in float32, and smaller batches would change what batch norm does.
"""

import copy
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_LARGE_INPUT = 128 << 20  # bytes
_STEM_CHANNELS = 16  # at a time


def recompute_large_activations(resnet: Any) -> None:
    """timm's own checkpointing needs over 8 GB, and moves batch norm's running statistics twice a step."""
    resnet.forward_features = partial(_forward_features, resnet)


def _forward_features(network: Any, images: Tensor) -> Tensor:
    if not _is_large(images, times=network.layer1[0].expansion):
        return type(network).forward_features(network, images)
    # The stem is too large to compute at once even so, but it treats each channel on its own.
    stem = nn.Sequential(network.conv1, network.bn1, network.act1, network.maxpool)
    parts = [
        slice(start, start + _STEM_CHANNELS) for start in range(0, len(network.bn1.bias), _STEM_CHANNELS)
    ]
    planes = torch.cat([_recomputed(partial(_channels_of, stem, part), images) for part in parts], dim=1)
    for block in chain(network.layer1, network.layer2, network.layer3, network.layer4):
        planes = _recomputed(block, planes) if _is_large(planes) else block(planes)
    return planes


def _is_large(inputs: Tensor, times: int = 1) -> bool:
    return times * inputs.numel() * inputs.element_size() > _LARGE_INPUT


def _channels_of(stem: nn.Module, part: slice, images: Tensor) -> Tensor:
    tensors = {name: tensor[part] for name, tensor in stem.state_dict(keep_vars=True).items() if tensor.ndim}
    return torch.func.functional_call(stem, tensors, (images,))


def _recomputed(layers: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return layers(inputs)
    # A copy does the repeats, so that batch norm's running statistics move once.
    passes = chain([layers], repeat(copy.deepcopy(layers)))
    return checkpoint(lambda planes: next(passes)(planes), inputs, use_reentrant=False)
