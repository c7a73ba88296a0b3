"""GroupDRO: raise the weight of groups whose loss is high (Sagawa et al., 2020)."""

from dataclasses import dataclass

from reference_training.config.schema import DECAYED_SGD
from reference_training.data.split import GroupBy
from reference_training.methods._robust import Robust


@dataclass
class GroupDRO(Robust, name="groupdro", distributed=True):
    """Settings of groupdro."""

    grouping: GroupBy = "cell"
    """What a group is."""

    uses_bias_labels = True
    presets = {"quick": DECAYED_SGD}

    def setup(self) -> None:
        self.weigh(self.data.groups(self.grouping))
