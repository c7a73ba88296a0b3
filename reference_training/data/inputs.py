"""What a network is fed. Methods and the loop know only `Inputs`, and never where they come from."""

from functools import partial
from typing import Protocol

import numpy as np
import torch

from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.augment import Augmentation
from multiceleba.loading.source import BatchSource
from reference_training.config.schema import Config
from reference_training.data.kept import kept


class Inputs(Protocol):
    device: torch.device
    size: int
    """The images' side."""

    def fetch(self, rows: np.ndarray, train: bool = False) -> torch.Tensor:
        """A batch on the device. For training, it is augmented."""


def open_inputs(split: Split, config: Config, device: torch.device, compile: bool) -> Inputs:
    augmentation = Augmentation(config.flip, config.shift, config.crop_area)
    open_source = partial(
        BatchSource,
        split,
        config.resolution,
        device,
        augmentation,
        transform=getattr(config.augment, "transform", config.augment),
        resident=True,
        channels_last=True,
        compile=compile and device.type == "cuda",
    )
    key = split.benchmark.state, config.resolution, device, augmentation, config.augment, compile
    return kept(f"{split.name} images", key, open_source)
