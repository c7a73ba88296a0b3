"""SELF: ERM, then tune the last layer ON HALF OF VALIDATION, by its classes alone (LaBonte et al., 2023)."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from multiceleba._util.errors import UserError
from multiceleba.loading.sampling import balancing_weights
from reference_training.config.schema import Count, Positive, Share
from reference_training.data.split import Batch, stream
from reference_training.engine.method import Method, Stage
from reference_training.parts.linear_fit import fit_layer


@dataclass
class SELF(Method, name="self"):
    """Settings of self. One half of validation is its pool, and only the other half judges it."""

    early_share: Share = 0.5
    """The early model is the one after this share of the steps."""
    disagreements: Count = 500
    """n: the last layer gets the pool's images on which the early and the final model differ most."""
    head_steps: Count = 250
    """The last layer's, with SGD. They come on top of epochs or steps."""
    head_lr: Positive = 0.01
    """Their rate."""

    trains_on_validation = True
    presets = {
        "paper": {"lr": 3e-3, "weight_decay": 1e-4, "batch_size": 100, "epochs": 20, "schedule": "cosine"},
        "features": {"head_lr": 3e-3},
    }
    search = {"early_share": (0.1, 0.2, 0.5), "disagreements": (20, 100, 500), "head_lr": (1e-4, 1e-3, 1e-2)}
    search_on_features = search | {"disagreements": (100, 500), "head_lr": (1e-3, 3e-3, 1e-2)}

    @classmethod
    def labelled_splits(cls) -> list[str]:
        return []

    def setup(self) -> None:
        if len(self.context.val) < 2:
            raise UserError("self divides validation in two, so it needs at least two images there.")
        self.early = copy.deepcopy(self.model)

    def fitted_validation_rows(self) -> np.ndarray:
        count = len(self.context.val)
        return np.random.default_rng(self.context.config.seed).permutation(count)[: count // 2]

    def stages(self) -> Iterator[Stage]:
        yield Stage(self.data.balanced(self.data.classes), self.context.steps, selects=False)
        self.tune_head(*self.most_disputed())
        yield Stage(self.data.ordinary(), steps=0)

    def step(self, batch: Batch) -> Tensor:
        loss = super().step(batch)
        if batch.step + 1 == math.ceil(self.early_share * self.context.steps):
            self.early.load_state_dict(self.model.state_dict())
        return loss

    @torch.no_grad()
    def most_disputed(self) -> tuple[np.ndarray, Tensor]:
        """The pool's rows with the largest KL(early || final), and their final features."""
        val, pool = self.context.val, self.fitted_validation_rows()
        features = val.outputs(self.model, features=True, rows=pool)
        early = val.outputs(self.early, rows=pool).log_softmax(dim=1)
        divergences = (early.exp() * (early - self.model.head(features).log_softmax(dim=1))).sum(dim=1)
        places = np.argsort(-divergences.cpu().numpy(), kind="stable")[: self.disagreements]
        return pool[places], features[places]

    def tune_head(self, rows: np.ndarray, features: Tensor) -> None:
        config, val, head = self.context.config, self.context.val, self.model.head
        optimizer = torch.optim.SGD(
            head.parameters(), self.head_lr, config.momentum, weight_decay=config.weight_decay
        )
        sampler = stream(balancing_weights(val.classes[rows], np.ones(len(rows))), config.batch_size, True)
        fit_layer(head, optimizer, features, val.targets[rows], sampler, self.head_steps, config.seed)
