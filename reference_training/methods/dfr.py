"""DFR: ERM, then a new last layer from balanced training images (Kirichenko et al., 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from reference_training.config import Count
from reference_training.examples import Groups
from reference_training.method import Method, Stage
from reference_training.sparse_head import fit_sparse_heads, head_logits, install_head, standardisation

STRENGTHS = (1, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)
CLASS_WEIGHTS = (2, 3, 10, 100, 300, 1000)


@dataclass
class DFR(Method):
    """Settings of dfr. The penalty is tuned on validation's worst cell."""

    fits: Count = 10
    """The layer is the mean of this many fits, each on a new balanced subset."""
    tune_class_weights: bool = True
    """With two classes, also tune how much more one of them counts."""

    uses_bias_labels = True
    presets = {"paper": {"lr": 1e-3, "weight_decay": 1e-4}}

    def stages(self) -> Iterator[Stage]:
        yield Stage(self.data.ordinary(), self.context.steps, selects=False)
        train, val = (part.outputs(self.model, features=True) for part in (self.data, self.context.val))
        mean, deviation = standardisation(train)
        rng = np.random.default_rng(self.context.config.seed)
        install_head(
            self.model.head,
            self.refit((train - mean) / deviation, (val - mean) / deviation, rng),
            mean,
            deviation,
        )
        yield Stage(self.data.ordinary(), steps=0)

    def refit(self, train: torch.Tensor, val: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        cells = self.data.groups("cell")
        rows = cells.cut_to_smallest(rng)
        setting = self.tune(train[rows], self.data.targets[rows], val, np.arange(len(val)))
        return self.average_fits(train, self.data.targets, cells, setting, rng)

    def tune(
        self, features: torch.Tensor, targets: torch.Tensor, val: torch.Tensor, judges: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The strength and class weights that do best on the worst cell of validation's rows `judges`."""
        weights: list[tuple[int, ...]] = [(1,) * self.data.num_classes]
        if self.tune_class_weights and self.data.num_classes == 2:
            weights += [pair for weight in CLASS_WEIGHTS for pair in ((1, weight), (weight, 1))]
        grid = features.new_tensor([(strength, *pair) for strength in STRENGTHS for pair in weights])
        heads = fit_sparse_heads(features, targets, grid[:, 0], grid[:, 1:])
        hits = (
            (head_logits(val[judges], heads).argmax(dim=2) == self.context.val.targets[judges]).cpu().numpy()
        )
        cells = self.context.val.groups("cell").labels[judges]
        worst = np.min([hits[:, cells == cell].mean(axis=1) for cell in np.unique(cells)], axis=0)
        best = grid[int(worst.argmax())][None]
        return best[:, 0], best[:, 1:]

    def average_fits(
        self,
        features: torch.Tensor,
        targets: torch.Tensor,
        cells: Groups,
        setting: tuple[torch.Tensor, torch.Tensor],
        rng: np.random.Generator,
    ) -> torch.Tensor:
        subsets = (cells.cut_to_smallest(rng) for _ in range(self.fits))
        return torch.cat(
            [fit_sparse_heads(features[rows], targets[rows], *setting) for rows in subsets]
        ).mean(dim=0)
