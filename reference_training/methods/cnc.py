"""CnC: pull together images of one class that a first model tells apart (Zhang et al., 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import Count, Fraction, Positive
from reference_training.data.split import Batch, Sampler
from reference_training.engine.method import Method, Stage
from reference_training.networks.factories import is_pretrained


@dataclass
class CnC(Method, name="cnc"):
    """Settings of cnc. A step has as many tuples of four sets as fit in batch_size."""

    first_epochs: Positive = 1.0
    """The first model's length of training. It comes on top of epochs or steps."""
    set_size: Count = 16
    """Images in each set of anchors, positives or negatives, M."""
    temperature: Positive = 0.05
    """The contrastive loss divides cosine similarities by this."""
    contrast: Fraction = 0.75
    """The contrastive terms' share of the loss, lambda."""

    network = {"adapter": 256}
    presets = {
        "paper": {"lr": 1e-4, "weight_decay": 0.1},
        "quick": {"steps": 300, "lr": 3e-5},
        "features": {"steps": 200, "lr": 0.01, "weight_decay": 0.1, "contrast": 0.5, "eval_every": 40},
    }
    search = {"temperature": (0.05, 0.1), "contrast": (0.5, 0.75)}
    search_on_features = {"temperature": (0.05, 0.1), "contrast": (0.5, 0.75, 0.9), "first_epochs": (1, 4)}

    def stages(self) -> Iterator[Stage]:
        yield self.plain_stage(self.first_epochs)
        predicted = self.data.outputs(self.model).argmax(dim=1).cpu().numpy()
        self.restart()
        # As in the authors' code, batch norm keeps its statistics, if it has any yet.
        self.model.train(not is_pretrained(self.context.config))
        yield Stage(self.tuples(predicted), self.context.steps)

    def tuples(self, predicted: np.ndarray) -> Sampler:
        """Anchors, positives, the anchors' negatives and the positives' negatives, class after class."""
        classes, size = self.data.classes, self.set_size
        pools = {c: _pools(classes == c, predicted == c) for c in np.unique(classes)}
        count = max(1, self.context.config.batch_size // (4 * size))

        def batches(rng: np.random.Generator) -> Iterator[np.ndarray]:
            draws = {c: [self.data.ordinary(pool, size)(rng) for pool in own] for c, own in pools.items()}

            def one_tuple(target: int) -> np.ndarray:
                anchors, positives, negatives = map(next, draws[target])
                taken_for = predicted[positives[0]]
                is_mistake = taken_for != target and taken_for in draws
                others = next(draws[taken_for][0] if is_mistake else draws[target][2])
                return np.concatenate([anchors, positives, negatives, others])

            targets = cycle(pools)
            while True:
                yield np.concatenate([one_tuple(target) for target in islice(targets, count)])

        return batches

    def loss(self, batch: Batch) -> Tensor:
        features = self.model.features(batch.images)
        anchors, positives, negatives, others = features.view(-1, 4, self.set_size, features.shape[1]).unbind(
            1
        )
        pulls = contrast(anchors[:, 0], positives, negatives, self.temperature)
        pulls = pulls + contrast(positives[:, 0], anchors, others, self.temperature)
        return torch.lerp(F.cross_entropy(self.model.head(features), batch.targets), pulls, self.contrast)


def contrast(anchors: Tensor, positives: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """The mean over tuples, which run along the first axis, and over their positives."""
    cosines = F.cosine_similarity(anchors[:, None], torch.cat([positives, negatives], dim=1), dim=2)
    return -(cosines / temperature).log_softmax(dim=1)[:, : positives.shape[1]].mean()


def _pools(is_class: np.ndarray, is_predicted: np.ndarray) -> list[np.ndarray]:
    """A class's hits, misses and false alarms, each with a stand-in if there are none."""
    choices = [
        (is_class & is_predicted, is_class),
        (is_class & ~is_predicted, is_class),
        (~is_class & is_predicted, ~is_class),
    ]
    return [wanted if wanted.any() else stand_in for wanted, stand_in in choices]
