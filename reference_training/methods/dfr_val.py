"""DFR's validation variant. It TRAINS ON THE VALIDATION SPLIT, so it is not comparable with the rest."""

from dataclasses import dataclass

import numpy as np
import torch

from reference_training.config.schema import Count
from reference_training.features.inputs import standardisation
from reference_training.methods.dfr import DFR


@dataclass
class DFRValidation(DFR, name="dfr-val", distributed=True):
    """Settings of dfr-val. The penalty is tuned on one half of validation against the other."""

    fits: Count = 20
    """The layer is the mean of this many fits, each on a new balanced subset."""
    tune_class_weights: bool = False
    """With two classes, also tune how much more one of them counts."""

    uses_bias_labels = False
    trains_on_validation = True

    def refit(self, train: torch.Tensor, val: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        cells, targets = self.context.val.groups("cell"), self.context.val.targets
        first_half = rng.permutation(len(val)) < len(val) // 2
        rows = cells.cut_to_smallest(rng, among=first_half)
        mean, deviation = standardisation(val[rows])
        rescaled = (val - mean) / deviation
        setting = self.tune(rescaled[rows], targets[rows], rescaled, np.flatnonzero(~first_half))
        return self.mean_fit(self.context.val, val, setting, rng)
