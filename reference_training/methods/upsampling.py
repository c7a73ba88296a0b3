"""Draw every group equally often."""

from dataclasses import dataclass

from reference_training.config.schema import DECAYED_SGD
from reference_training.data.split import GroupBy, Sampler
from reference_training.engine.method import Method


@dataclass
class Upsampling(Method, name="upsampling", distributed=True):
    """Settings of upsampling."""

    grouping: GroupBy = "cell"
    """What a group is."""

    uses_bias_labels = True
    presets = {"quick": DECAYED_SGD}

    def sampler(self) -> Sampler:
        return self.data.balanced(self.data.groups(self.grouping).labels)
