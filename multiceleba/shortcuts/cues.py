"""Cue scores (Scimeca et al., ICLR 2022): which label do a network's predictions follow?"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from multiceleba.benchmark.table import Split
from multiceleba.scoring.metrics import cell_accuracy
from multiceleba.scoring.resampling import resample_accuracy
from multiceleba.scoring.scores import RESAMPLES, Estimate

TARGET_CUE = "target"


@dataclass(frozen=True)
class Preference:
    """A cue's score is the mean over all cells, in percent."""

    curves: dict[int, dict[str, float]]
    """Each cue's score, by training step."""
    leads: dict[str, Estimate]
    """Each bias's final score minus the target's, or minus chance if that is higher."""

    @property
    def final(self) -> dict[str, float]:
        return self.curves[max(self.curves)]

    @classmethod
    def from_predictions(cls, predictions: Mapping[int, np.ndarray], split: Split) -> "Preference":
        """`predictions` has the classes predicted for `split`, by training step."""
        names = [TARGET_CUE, *split.grouping.bias_names]
        curves = {
            step: {
                name: float(cell_accuracy(hits, split).mean())
                for name, hits in zip(names, _follows(classes, split), strict=True)
            }
            for step, classes in predictions.items()
        }
        (accuracy,) = resample_accuracy(
            _follows(predictions[max(predictions)], split), [split.cells], split.people, RESAMPLES
        )
        scores = accuracy.mean(axis=-1)
        bar = np.maximum(scores[:, [0]], 100 / split.grouping.num_classes)
        leads = {name: Estimate.from_draws(scores[:, [i]] - bar) for i, name in enumerate(names) if i}
        return cls(curves, leads)


def _follows(classes: np.ndarray, split: Split) -> np.ndarray:
    """A row for the target, then for each bias: whether the predicted class is the one its value guides."""
    biases = zip(split.grouping.biases, split.bias_values.T, strict=True)
    return np.array(
        [classes == split.targets, *(np.array(bias.guiding)[classes] == values for bias, values in biases)]
    )
