"""EIIL: infer the environments on which a first model differs most, then GroupDRO (Creager et al., 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from reference_training.config.schema import Positive
from reference_training.engine.method import Stage
from reference_training.methods._robust import Robust


@dataclass
class EIIL(Robust, name="eiil", distributed=True):
    """Settings of eiil."""

    first_epochs: Positive = 1.0
    """The first model's length of training. It comes on top of epochs or steps."""

    presets = {
        "paper": {"weight_decay": 0.1},
        "quick": {"steps": 300},
        "features": {"weight_lr": 0.1, "eval_every": 40},
    }
    search = Robust.search | {"first_epochs": (0.5, 1, 2)}
    search_on_features = {"weight_lr": (0.01, 0.03, 0.1, 0.3), "first_epochs": (0.5, 1, 4)}

    def stages(self) -> Iterator[Stage]:
        yield self.plain_stage(self.first_epochs)
        environments = split_environments(scale_slopes(self.data.outputs(self.model), self.data.targets))
        keys = np.column_stack([self.data.classes, environments.cpu().numpy()])
        self.weigh(self.data.inferred_groups(keys, "class {}, environment {}"))
        self.restart()
        yield from super().stages()


def scale_slopes(logits: Tensor, targets: Tensor) -> Tensor:
    """How each image's loss changes as all its logits are scaled up."""
    return (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, targets[:, None])[:, 0]


def split_environments(slopes: Tensor) -> Tensor:
    """The authors maximise mean(q d)^2 + mean((1 - q) d)^2 by 10,000 steps on soft memberships q.

    That is convex in mean(q d), so its maximum is at an extreme: all positive slopes on one side.
    """
    return slopes > 0
