"""SUBG: cut every group to the size of the smallest, once (Sagawa et al., 2020)."""

from dataclasses import dataclass

import numpy as np

from reference_training.config.schema import DECAYED_SGD
from reference_training.data.split import GroupBy, Sampler, stream
from reference_training.engine.method import Method


@dataclass
class SUBG(Method, name="subg", distributed=True):
    """Settings of subg. Groups without images do not count as the smallest."""

    grouping: GroupBy = "cell"
    """What a group is."""

    uses_bias_labels = True
    # MultiCelebA leaves it 320 images, which are soon learnt by heart.
    presets = {
        "paper": {"batch_size": 64, "steps": 1000, "eval_every": 25},
        "quick": DECAYED_SGD | {"steps": 160, "eval_every": 16},
    }

    def sampler(self) -> Sampler:
        config = self.context.config
        kept = self.data.groups(self.grouping).cut_to_smallest(np.random.default_rng(config.seed))
        return stream(np.bincount(kept, minlength=len(self.data)), config.batch_size)
