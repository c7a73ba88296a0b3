"""Logit adjustment without bias labels: a probe of the untrained backbone stands in for them.

The probe misses part of the shortcuts, so the right strength is not known beforehand. One backbone therefore
trains a head for each of several strengths, and validation's classes choose among the heads.
"""

import copy
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from multiceleba.loading.sampling import balancing_weights
from reference_training.config.schema import Fraction, NonNegative, Positive
from reference_training.data.split import Batch, Examples, Sampler, stream
from reference_training.engine.method import Method, Stage
from reference_training.networks.factories import is_pretrained
from reference_training.parts.shortcut_probe import shortcut_log_priors

log = logging.getLogger("multiceleba.train")


@dataclass
class ProbeAdjustment(Method, name="probe-adjustment"):
    """Settings of probe-adjustment."""

    strengths: Annotated[tuple[NonNegative, ...], Meta(min_length=1)] = (0.75, 1.0, 1.25, 1.5, 1.75)
    """A head is trained for each. 1 cancels exactly what the probe sees, and 0 nothing."""
    tolerance: NonNegative = 1.0
    """The strongest head is kept whose mean accuracy over classes is within these points of the best."""
    tempering: Fraction = 0.4
    """1 draws a class's images equally. 0 draws each by the inverse of the probe's belief in its class."""
    probe_decay: Positive | None = None
    """More leaves the probe less of the true cue. None: 1, or 0.01 if the backbone is not pretrained."""

    presets = {
        "paper": {"lr": 1e-3, "weight_decay": 0.01, "select": "last"},
        "quick": {"lr": 7e-4, "frozen": 0.015, "crop_area": 0.5, "shift": 0, "select": "last"},
        "features": {"lr": 0.015, "weight_decay": 0.006, "select": "last"},  # A head has a fifth of the loss.
    }
    search = {"tempering": (0.2, 0.4, 0.6)}
    judged_by = "worst-class"

    def setup(self) -> None:
        self.heads = nn.ModuleList(copy.deepcopy(self.model.head) for _ in self.strengths)
        self.optimizer.add_param_group({"params": self.heads.parameters()})

    def stages(self) -> Iterator[Stage]:
        self.log_priors = shortcut_log_priors(
            self.context.frozen_features()[0],
            self.data.targets,
            class_balanced(self.data),
            self.data.num_classes,
            self.probe_decay or (1.0 if is_pretrained(self.context.config) else 0.01),
        )
        yield Stage(self.sampler(), self.context.steps, selects=False)
        # Any other rule of selection is shown every head, and chooses for itself.
        for place in [self.choose()] if self.context.config.select == "last" else range(len(self.heads)):
            self.model.head.load_state_dict(self.heads[place].state_dict())
            self.log("strength", self.strengths[place])
            yield Stage(self.sampler(), steps=0)

    def sampler(self) -> Sampler:
        weights = class_balanced(self.data).cpu().numpy() * self.beliefs() ** (self.tempering - 1)
        return stream(weights, self.context.config.batch_size)

    def loss(self, batch: Batch) -> Tensor:
        features, log_priors = self.model.features(batch.images), self.log_priors[batch.rows]
        losses = [
            # The draws have cancelled 1 - tempering of the prior already.
            F.cross_entropy(head(features) + (strength - 1 + self.tempering) * log_priors, batch.targets)
            for head, strength in zip(self.heads, self.strengths, strict=True)
        ]
        return torch.stack(losses).mean()

    @torch.no_grad()
    def choose(self) -> int:
        """A near tie goes to the stronger head, since validation may share the bias and reward it."""
        val = self.context.val
        features = val.outputs(self.model, features=True)
        hits = torch.stack([head(features).argmax(dim=1) == val.targets for head in self.heads])
        scores = (100 * hits.float() @ class_balanced(val)).tolist()
        near_best = [place for place, score in enumerate(scores) if score >= max(scores) - self.tolerance]
        chosen = max(near_best, key=self.strengths.__getitem__)
        tried = ", ".join(f"{s:g}: {score:.1f}" for s, score in zip(self.strengths, scores, strict=True))
        log.info("Keeping strength %g. Validation's mean over classes: %s.", self.strengths[chosen], tried)
        return chosen

    def beliefs(self) -> np.ndarray:
        """The probability that the shortcuts give each training image's own class."""
        return self.log_priors.gather(1, self.data.targets[:, None])[:, 0].exp().cpu().numpy()

    def contact_sheet(self) -> dict[tuple[int, str], np.ndarray]:
        surest_first = np.argsort(-self.beliefs(), kind="stable")
        agrees = (self.log_priors.argmax(dim=1) == self.data.targets).cpu().numpy()
        groups = {}
        for target in range(self.data.num_classes):
            rows = surest_first[self.data.classes[surest_first] == target]
            groups[target, "follows the shortcuts"] = rows[agrees[rows]]
            groups[target, "goes against them"] = rows[~agrees[rows]][::-1]
        return groups


def class_balanced(examples: Examples) -> Tensor:
    """Each row's share, where every class has the same."""
    weights = torch.tensor(balancing_weights(examples.classes, examples.frequency), dtype=torch.float32)
    return (weights / weights.sum()).to(examples.targets.device)
