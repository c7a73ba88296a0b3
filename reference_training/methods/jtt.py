"""JTT: train briefly, then train again with that model's mistakes repeated (Liu et al., 2021)."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reference_training.config.schema import Count, Positive
from reference_training.engine.method import Method, Stage

log = logging.getLogger("multiceleba.train")


@dataclass
class JTT(Method, name="jtt", distributed=True):
    """Settings of jtt. Mistakes are found in a separate pass, in evaluation mode."""

    first_epochs: Positive = 1.0
    """The first model's length of training, T. It comes on top of epochs or steps."""
    repeats: Count = 20
    """How often a mistake occurs in all, lambda_up. (The authors' code adds one more.)"""

    presets = {"paper": {"weight_decay": 0.1}, "quick": {"steps": 300}, "features": {"eval_every": 40}}
    search = {"first_epochs": (0.5, 1, 2), "repeats": (5, 10, 20, 30, 40, 50, 100)}
    search_on_features = {"first_epochs": (0.5, 1, 4), "repeats": (10, 20, 30, 50)}

    def stages(self) -> Iterator[Stage]:
        yield self.plain_stage(self.first_epochs)
        copies = self.copies(self.data.outputs(self.model).argmax(dim=1).cpu().numpy())
        self.restart()
        yield Stage(self.data.ordinary(copies), self.context.steps)

    def copies(self, predicted: np.ndarray) -> np.ndarray:
        wrong = predicted != self.data.classes
        if not wrong.any():
            log.warning("JTT's first model makes no mistakes, so the second is ERM. Lower --first-epochs.")
        return np.where(wrong, self.repeats, 1)
