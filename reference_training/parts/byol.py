"""BYOL: learn features without labels, by predicting a slow copy's view of an image (Grill et al., 2020)."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference_training.networks.classifier import Classifier, move_average

_HIDDEN, _OUTPUT, _DECAY = 512, 128, 0.99


class BYOL(nn.Module):
    """All that it needs beside the network itself."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.projector, self.predictor = _head(model.width), _head(_OUTPUT)
        self.slow_model = copy.deepcopy(model).requires_grad_(False)
        self.slow_projector = copy.deepcopy(self.projector).requires_grad_(False)

    def loss(self, model: Classifier, views: Tensor) -> Tensor:
        """For all first views followed by all second ones. It also moves the slow copy."""
        move_average(self.slow_model, model, _DECAY)
        move_average(self.slow_projector, self.projector, _DECAY)
        with torch.no_grad():
            others = self.slow_projector(self.slow_model.features(views)).roll(len(views) // 2, 0)
        predictions = self.predictor(self.projector(model.features(views)))
        return (2 - 2 * F.cosine_similarity(predictions, others)).mean()


def _head(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, _HIDDEN), nn.BatchNorm1d(_HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _OUTPUT)
    )
