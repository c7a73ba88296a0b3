"""AFR: ERM, then retrain the last layer on held-back images that it is unsure of (Qiu et al., 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

from multiceleba.loading.sampling import balancing_weights
from reference_training.config.schema import Count, NonNegative, Positive
from reference_training.data.split import Batch
from reference_training.engine.method import Method, Stage
from reference_training.engine.schedule import unscheduled


@dataclass
class AFR(Method, name="afr"):
    """Settings of afr. Validation chooses among the last layer's steps."""

    held_back: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    """The share of training that only the last layer sees."""
    focus: NonNegative = 1.44
    """gamma: an image weighs exp(-gamma p), where p is ERM's probability of its class."""
    anchoring: NonNegative = 0.001
    """lambda: the penalty on the squared distance from ERM's last layer."""
    head_steps: Count = 1000
    """Each takes all held-back images. They come on top of epochs or steps."""
    head_lr: Positive = 0.02
    """Their rate."""

    presets = {
        "paper": {"lr": 3e-3, "weight_decay": 1e-4, "batch_size": 100, "epochs": 20, "schedule": "cosine"},
        "quick": {"steps": 300, "head_steps": 300, "focus": 4},
        "features": {"head_steps": 200, "eval_every": 40, "focus": 4},
    }
    search = {"focus": (1, 2, 4, 8, 16), "anchoring": (0.001, 0.01, 0.1)}
    search_on_features = {"focus": (3, 4, 6, 8), "anchoring": (0.001, 0.01, 0.1)}

    def stages(self) -> Iterator[Stage]:
        count = len(self.data)
        order = np.random.default_rng(self.context.config.seed).permutation(count)
        is_held = order < np.clip(round(self.held_back * count), 1, count - 1)
        yield Stage(self.data.ordinary(~is_held), self.context.steps, selects=False)
        self.prepare_head(np.flatnonzero(is_held))
        # The steps need no batch, so they draw the least.
        yield Stage(self.data.ordinary(batch_size=1), self.head_steps, step=self.head_step)

    @torch.no_grad()
    def prepare_head(self, rows: np.ndarray) -> None:
        data, head = self.data, self.model.head
        self.held_features = data.outputs(self.model, features=True, rows=rows)
        self.held_targets = data.targets[rows]
        beliefs = (-F.cross_entropy(head(self.held_features), self.held_targets, reduction="none")).exp()
        shares = balancing_weights(data.classes[rows], data.frequency[rows]).astype(np.float32)
        self.held_weights = (data.on_device(shares).log() - self.focus * beliefs).softmax(dim=0)
        self.anchor = parameters_to_vector(head.parameters())
        self.optimizer = unscheduled(torch.optim.SGD(head.parameters(), self.head_lr))

    def head_step(self, _: Batch) -> Tensor:
        head = self.model.head
        losses = F.cross_entropy(head(self.held_features), self.held_targets, reduction="none")
        distance = (parameters_to_vector(head.parameters()) - self.anchor).square().sum()
        loss = self.held_weights @ losses + self.anchoring * distance
        self.optimizer.zero_grad()
        loss.backward()
        clip_grad_norm_(head.parameters(), 1.0)
        self.optimizer.step()
        return loss.detach()
