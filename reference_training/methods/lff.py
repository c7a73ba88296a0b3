"""LfF: weight the images that a deliberately biased twin finds hard (Nam et al., 2020)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from reference_training.config.schema import Config, Fraction
from reference_training.data.split import Batch
from reference_training.engine.method import Method, descend
from reference_training.networks.factories import is_pretrained
from reference_training.parts.difficulty import BiasedTwin


@dataclass
class LfF(Method, name="lff", distributed=True):
    """Settings of lff, which follows the authors' code."""

    gce_q: Fraction = 0.7
    """How strongly the twin favours easy images."""

    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-4, "weight_decay": 1e-4},
        "quick": {"steps": 220, "eval_every": 22},
        "features": {"lr": 0.01, "weight_decay": 0.003, "eval_every": 40},
    }
    search = {"frozen": (0.0, 1.0)}  # The authors' released code trains only the last layers.
    search_on_features = {"gce_q": (0.3, 0.5, 0.7, 0.9)}

    def searched(self, config: Config) -> dict[str, tuple[Any, ...]]:
        return super().searched(config) if config.features or is_pretrained(config) else {}

    def setup(self) -> None:
        biased = self.context.new_model()
        self.twin = BiasedTwin(biased, self.data, self.gce_q)
        self.twin_optimizer = self.context.new_optimizer(biased)

    def step(self, batch: Batch) -> Tensor:
        return descend(self.twin.loss(self.model, batch), self.optimizer, self.twin_optimizer)
