"""Draw every group equally often."""

from dataclasses import dataclass

from reference_training.config import DECAYED_SGD
from reference_training.examples import GroupBy, Sampler
from reference_training.method import Method


@dataclass
class Upsampling(Method):
    """Settings of upsampling."""

    grouping: GroupBy = "cell"
    """What a group is."""

    uses_bias_labels = True
    presets = {"quick": DECAYED_SGD}

    def sampler(self) -> Sampler:
        return self.data.balanced(self.data.groups(self.grouping).labels)
