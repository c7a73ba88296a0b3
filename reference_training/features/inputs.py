"""Features in the place of images, and a head that was trained on them put back on its backbone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.source import has_room_for, to_device
from reference_training.features.cache import FeatureCache
from reference_training.networks.classifier import Classifier
from reference_training.networks.tensor_files import write_tensors


class FeatureInputs:
    def __init__(self, features: Tensor, size: int, device: torch.device) -> None:
        self.size, self.device = size, device
        self._features = features.to(device) if has_room_for(features.nbytes, device) else features

    def fetch(self, rows: np.ndarray, train: bool = False) -> Tensor:
        return self._features.index_select(0, to_device(rows, self._features.device)).to(self.device)


class StandardisedFeatures:
    """Each has mean 0 and deviation 1 in training, so that one learning rate suits every backbone."""

    def __init__(self, cache: FeatureCache, train: Split, size: int, device: torch.device) -> None:
        self._cache, self._size, self._device = cache, size, device
        features = cache.of(train)
        self._mean, self._deviation = standardisation(features)
        self.width = len(self._mean)
        self.train = self._inputs(features)

    def of(self, split: Split) -> FeatureInputs:
        return self._inputs(self._cache.of(split))

    def save_with_backbone(self, head: Classifier, path: Path) -> None:
        """As a model like any other, which takes images."""
        tensors, architecture = self._cache.backbone()
        tensors |= {"standardise.mean": self._mean, "standardise.deviation": self._deviation}
        ours = head.architecture
        whole = replace(
            architecture,
            num_classes=ours.num_classes,
            standardised=True,
            adapter=ours.adapter,
            encoders=ours.encoders,
            unit_features=ours.unit_features,
            hidden_head=ours.hidden_head,
        )
        write_tensors(path, tensors | head.state_dict(), whole)

    def _inputs(self, features: Tensor) -> FeatureInputs:
        return FeatureInputs(features.sub_(self._mean).div_(self._deviation), self._size, self._device)


def standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the population deviation, which is 1 for a constant feature."""
    deviation = features.std(dim=0, correction=0)
    return features.mean(dim=0), torch.where(deviation > 1e-8, deviation, 1)
