"""Cue scores (Scimeca et al., ICLR 2022): which label do a network's predictions follow?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from multiceleba.benchmark.benchmark import Split
from multiceleba.scoring.estimates import Estimate, Estimator
from multiceleba.scoring.metrics import cell_accuracy

TARGET_CUE = "target"


@dataclass(frozen=True)
class Preference:
    """A cue's score is the mean over each class in each group, in percent."""

    curves: dict[int, dict[str, float]]
    """Each cue's score, by training step."""
    leads: dict[str, Estimate]
    """Each bias's final score minus the target's, or minus chance if that is higher."""

    @property
    def final(self) -> dict[str, float]:
        return self.curves[max(self.curves)]

    @classmethod
    def from_predictions(cls, predictions: Mapping[int, np.ndarray], split: Split) -> Preference:
        """`predictions` has the classes predicted for `split`, by training step."""
        # No prediction can follow a value that guides no class, so such values get no cells of their own.
        split = replace(split, grouping=split.grouping.pooled)
        names = [TARGET_CUE, *split.grouping.bias_names]
        curves = {
            step: {
                name: float(cell_accuracy(hits, split).mean())
                for name, hits in zip(names, _follows(classes, split), strict=True)
            }
            for step, classes in predictions.items()
        }
        target, *biases = _follows(predictions[max(predictions)], split)[:, None]
        estimator, chance = Estimator(split), 100 / split.grouping.num_classes
        # The verdicts hold all at once. Each has two rivals, and one of them is picked as the higher.
        comparisons, metric = 2 * len(biases), split.grouping.mean_metric
        leads = {}
        for name, hits in zip(names[1:], biases, strict=True):
            on_target = estimator.leads(hits, target, comparisons)[metric]
            own = estimator.metrics(hits, comparisons)[metric]
            leads[name] = Estimate(
                value=min(on_target.value, own.value - chance),
                low=min(on_target.low, own.low - chance),
                high=min(on_target.high, own.high - chance),
            )
        return cls(curves, leads)


def _follows(classes: np.ndarray, split: Split) -> np.ndarray:
    """A row for the target, then for each bias: whether the predicted class is the one its value guides."""
    biases = zip(split.grouping.biases, split.bias_values.T, strict=True)
    return np.array(
        [classes == split.targets, *(np.array(bias.guiding)[classes] == values for bias, values in biases)]
    )
