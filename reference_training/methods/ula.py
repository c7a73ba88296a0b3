"""uLA: adjust the logits by what a probe of the frozen backbone predicts (Tsirigotis et al., 2023)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import Fraction, NonNegative, Positive
from reference_training.data.split import Batch
from reference_training.engine.method import Method, Stage
from reference_training.features.inputs import standardisation
from reference_training.parts.linear_fit import fit_layer, zeroed_layer

_LEAST_PRIOR = 1e-8  # A class may be missing from the first batches.
_BRIEF = {"proxy_epochs": 5, "proxy_lr": 1e-3, "memory": 0.95}


@dataclass
class ULA(Method, name="ula"):
    """Settings of ula. The proxy is a linear layer on the features of the backbone as it starts."""

    proxy_epochs: Positive = 50.0
    """The proxy's length of training, T0."""
    proxy_lr: Positive = 1e-4
    """Its rate, with Adam."""
    strength: NonNegative = 1.0
    """The factor of the adjustment, eta."""
    temperature: Positive = 1.0
    """Of the proxy's logits, tau, where they are counted."""
    memory: Fraction = 0.999
    """The share of the table of counts that outlasts a batch."""

    presets = {
        "paper": {
            "optimizer": "adamw",
            "lr": 1e-4,
            "weight_decay": 0,
            "batch_size": 256,
            "schedule": "cosine",
            "select": "inferred-mean",
        },
        "quick": _BRIEF | {"select": "inferred-mean"},
        "features": _BRIEF | {"proxy_epochs": 1, "strength": 2, "eval_every": 40},
    }
    search = {"strength": (1.0, 1.5, 2.0), "temperature": (0.5, 1.0), "proxy_epochs": (1, 5, 20)}
    search_on_features = {"strength": (1, 1.5, 2, 3), "temperature": (0.5, 1), "proxy_epochs": (1, 2, 5)}
    judged_by = "inferred-mean"

    def stages(self) -> Iterator[Stage]:
        self.proxy_logits, val_logits = self.fitted_proxy()
        self.val_guesses = val_logits.argmax(dim=1).cpu().numpy()
        self.joint = self.proxy_logits.new_zeros(self.data.num_classes, self.data.num_classes)
        yield from super().stages()

    def fitted_proxy(self) -> list[Tensor]:
        """Its logits, on training and on validation."""
        context, data = self.context, self.data
        features = context.frozen_features()
        mean, deviation = standardisation(features[0])
        train, val = ((part - mean) / deviation for part in features)
        proxy = zeroed_layer(train, data.num_classes)
        optimizer = torch.optim.Adam(proxy.parameters(), self.proxy_lr)
        steps = math.ceil(self.proxy_epochs * context.steps_per_epoch)
        fit_layer(proxy, optimizer, train, data.targets, data.ordinary(), steps, context.config.seed)
        return [proxy(part).detach() for part in (train, val)]

    def loss(self, batch: Batch) -> Tensor:
        proxy_logits = self.proxy_logits[batch.rows]
        beliefs = (proxy_logits / self.temperature).softmax(dim=1)
        counted = beliefs.T @ F.one_hot(batch.targets, self.data.num_classes).to(beliefs) / len(beliefs)
        self.joint.lerp_(counted, 1 - self.memory if batch.step else 1.0)
        priors = F.normalize(self.joint[proxy_logits.argmax(dim=1)], p=1).clamp(min=_LEAST_PRIOR)
        return F.cross_entropy(self.model(batch.images) + self.strength * priors.log(), batch.targets)

    def inferred_groups(self) -> np.ndarray:
        return self.val_guesses * self.data.num_classes + self.context.val.classes
