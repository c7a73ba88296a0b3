"""A ResNet that evaluates faster on a CPU, with the same result up to rounding."""

import copy
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from reference_training.networks.classifier import Classifier
from reference_training.networks.factories import factory_of


def can_fold(model: nn.Module) -> bool:
    """A hook may want a layer that folding removes, or the very network that it was put on."""
    return (
        isinstance(model, Classifier)
        and factory_of(model.architecture.model).is_plain_resnet
        and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())
    )


def folded(model: Classifier) -> Classifier:
    """A copy with batch norm inside the convolutions, whose weights are cast once and for all."""
    model = copy.deepcopy(model).eval()
    for resnet in model.backbones():
        vars(resnet).pop("forward_features", None)  # It saves memory in training, by way of batch norm.
        for block in list(resnet.modules()):
            for (name, layer), (next_name, norm) in pairwise(list(block.named_children())):
                if isinstance(layer, nn.Conv2d) and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                    fused = fuse_conv_bn_eval(layer, norm)
                    setattr(block, name, fused.to(torch.bfloat16) if model.mixed_precision else fused)
                    setattr(block, next_name, nn.Identity())
    return model
