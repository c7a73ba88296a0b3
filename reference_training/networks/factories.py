"""From a backbone's name, which is what a run saves, to its factory. This module does not import torch."""

import re
from typing import NamedTuple

from reference_training.config.schema import Config


class Factory(NamedTuple):
    function: str  # in backbones.py
    pretraining: str | None = None  # What its weights come from, as an entry words it. None: it has none.
    is_plain_resnet: bool = False


_BY_PATTERN = {
    "mlp": Factory("mlp"),
    "pixelnet": Factory("pixelnet"),
    "bagnet18": Factory("bagnet", is_plain_resnet=True),
    "resnet18|resnet50": Factory("papers_resnet", "ImageNet", is_plain_resnet=True),
    ".*": Factory("from_timm", "timm's {}"),
}


def factory_of(name: str) -> Factory:
    return next(factory for pattern, factory in _BY_PATTERN.items() if re.fullmatch(pattern, name, re.DOTALL))


def is_pretrained(config: Config) -> bool:
    return bool(config.weights or (config.pretrained and factory_of(config.model).pretraining))
