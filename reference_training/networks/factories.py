"""From a backbone's name, which is what a run saves, to its factory. This module does not import torch."""

import pkgutil
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

lazy from torch import nn

from multiceleba._util.user_files import FUNCTION_NAME, without_folder
from reference_training.config.schema import Config


@dataclass(frozen=True)
class Request:
    """What a factory is asked for. It answers with a network from images to features, and their number."""

    size: int
    pretrained: bool = False
    blueprint: dict[str, Any] | None = None
    """From a model file: what the network's `blueprint` attribute held, so that the Hub need not be asked."""
    given: Any = None
    """The user's module, or the function that makes it. A name alone runs none of their code."""
    input_scale: float = 1.0
    """For a factory that `scales_inputs`."""


class Factory(NamedTuple):
    function: str
    """As `module:function`, in this package."""
    pretraining: str | None = None
    """What its weights come from, as an entry words it. None: it has none."""
    is_fixed: bool = False
    """Its name and our source decide the network, weights and all."""
    is_plain_resnet: bool = False
    is_users: bool = False
    scales_inputs: bool = False
    """Its network multiplies by the request's `input_scale` itself, where that costs less."""


CACHED = "(cached features)"
_BY_PATTERN = {
    re.escape(CACHED): Factory("backbones:already_applied", is_fixed=True),
    "mlp": Factory("backbones:mlp", is_fixed=True, scales_inputs=True),
    "pixelnet": Factory("backbones:pixelnet", is_fixed=True),
    "bagnet18": Factory("backbones:bagnet", is_fixed=True, is_plain_resnet=True),
    "resnet18|resnet50": Factory("from_timm:papers_resnet", "ImageNet", is_fixed=True, is_plain_resnet=True),
    "hf-hub:.+": Factory("from_timm:from_hub", "{}"),
    "transformers:.+": Factory("from_transformers:vision_model", "{}"),
    f"{FUNCTION_NAME}|module:.+": Factory("from_user:users_network", "the submitter's own", is_users=True),
    ".*": Factory("from_timm:by_name", "timm's {}"),
}


def factory_of(name: str) -> Factory:
    return next(factory for pattern, factory in _BY_PATTERN.items() if re.fullmatch(pattern, name, re.DOTALL))


def make_backbone(name: str, request: Request) -> tuple[nn.Module, int]:
    return pkgutil.resolve_name(f"{__package__}.{factory_of(name).function}")(name, request)


def is_pretrained(config: Config) -> bool:
    return bool(config.weights or (config.pretrained and factory_of(config.model).pretraining))


def public_name(name: str, is_local: bool) -> str:
    """Without the folders of the machine that it was trained on."""
    return f"{name.partition(':')[0]}:(a local folder)" if is_local else without_folder(name)
