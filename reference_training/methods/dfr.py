"""DFR: ERM, then a new last layer from balanced training images (Kirichenko et al., 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reference_training.config.schema import Config, Count
from reference_training.data.split import Examples
from reference_training.engine.method import Method, Stage
from reference_training.features.inputs import standardisation
from reference_training.parts.sparse_head import fit_sparse_head, install_head

STRENGTHS = (1, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)
CLASS_WEIGHTS = (2, 3, 10, 100, 300, 1000)
Setting = tuple[float, tuple[int, ...]]
"""The inverse of the penalty's weight, C, and each class's weight."""


@dataclass
class DFR(Method, name="dfr", distributed=True):
    """Settings of dfr. The penalty is tuned on validation's worst cell."""

    fits: Count = 10
    """The layer is the mean of this many fits, each on a new balanced subset."""
    tune_class_weights: bool = True
    """With two classes, also tune how much more one of them counts."""

    uses_bias_labels = True
    presets = {"paper": {"lr": 1e-3, "weight_decay": 1e-4}, "features": {"steps": 1}}  # The head is replaced.

    def searched(self, config: Config) -> dict[str, tuple[Any, ...]]:
        """On features, nothing that the optimiser does is kept."""
        idle = {"lr": (config.lr,), "weight_decay": (config.weight_decay,)} if config.features else {}
        return idle | super().searched(config)

    def stages(self) -> Iterator[Stage]:
        yield Stage(self.data.ordinary(), self.context.steps, selects=False)
        train, val = (part.outputs(self.model, features=True) for part in (self.data, self.context.val))
        mean, deviation = standardisation(train)
        rng = np.random.default_rng(self.context.config.seed)
        head = self.refit((train - mean) / deviation, (val - mean) / deviation, rng)
        install_head(self.model.head, head, mean, deviation)
        yield Stage(self.data.ordinary(), steps=0)

    def refit(self, train: Tensor, val: Tensor, rng: np.random.Generator) -> Tensor:
        rows = self.data.groups("cell").cut_to_smallest(rng)
        setting = self.tune(train[rows], self.data.targets[rows], val, np.arange(len(val)))
        return self.mean_fit(self.data, train, setting, rng)

    def tune(self, features: Tensor, targets: Tensor, val: Tensor, judges: np.ndarray) -> Setting:
        """The first setting that does best on the worst cell of validation's rows `judges`."""
        weights: list[tuple[int, ...]] = [(1,) * self.data.num_classes]
        if self.tune_class_weights and self.data.num_classes == 2:
            weights += [pair for weight in CLASS_WEIGHTS for pair in ((1, weight), (weight, 1))]
        grid = list(product(STRENGTHS, weights))
        heads = torch.stack([fit_sparse_head(features, targets, *setting) for setting in grid])
        return grid[self.worst_cells(heads, val, judges).argmax()]

    def worst_cells(self, heads: Tensor, val: Tensor, judges: np.ndarray) -> np.ndarray:
        predicted = (val[judges] @ heads[:, :-1] + heads[:, -1:]).argmax(dim=2).cpu().numpy()
        hits = predicted == self.context.val.classes[judges]
        cells = self.context.val.groups("cell").labels[judges]
        return np.min([hits[:, cells == cell].mean(axis=1) for cell in np.unique(cells)], axis=0)

    def mean_fit(self, part: Examples, features: Tensor, best: Setting, rng: np.random.Generator) -> Tensor:
        cells = part.groups("cell")
        subsets = (cells.cut_to_smallest(rng) for _ in range(self.fits))
        heads = [fit_sparse_head(features[rows], part.targets[rows], *best) for rows in subsets]
        return torch.stack(heads).mean(dim=0)
