"""Logit adjustment without bias labels: a probe of the untrained backbone stands in for them.

The probe misses part of the shortcuts, so the right strength is not known beforehand. One backbone therefore
trains a head for each of several strengths, and validation's classes choose among the heads. Where the
adjusted network finds its evidence in one small part of the images, it starts again on that part alone,
which hides much of what the probe missed.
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
from reference_training.parts.focus import box_around, is_narrow, sensitivity
from reference_training.parts.linear_fit import level_classes
from reference_training.parts.shortcut_probe import shortcut_log_priors

log = logging.getLogger("multiceleba.train")

_ZOOM_BATCHES, _ZOOM_BATCH = 8, 32
_ZOOM_BOOST = 1.5  # The probe's errors then lie out of the network's sight, and dilute the adjustment.
_LEVELLING_IMAGES = 2048
_QUICK = {"lr": 7e-4, "batch_size": 80, "steps": 300, "averaging": 0.95}


@dataclass
class ProbeAdjustment(Method, name="probe-adjustment"):
    """Settings of probe-adjustment."""

    strengths: Annotated[tuple[NonNegative, ...], Meta(min_length=1)] = (0.75, 1.0, 1.25, 1.5, 1.75)
    """Each has a head. 1 cancels what the probe sees, and 0 nothing. A zoom raises them by half."""
    tolerance: NonNegative = 1.0
    """The strongest head is kept whose mean accuracy over classes is within these points of the best."""
    tempering: Fraction = 0.4
    """1 draws a class's images equally. 0 draws each by the inverse of the probe's belief in its class."""
    probe_decay: Positive | None = None
    """More leaves the probe less of the true cue. None: 1, or 0.01 if the backbone is not pretrained."""
    zoom_after: Annotated[float, Meta(ge=0, lt=1)] = 0.3
    """After this share of the steps, the network may zoom in on its evidence. 0: never."""

    presets = {
        "paper": {"lr": 1e-3, "weight_decay": 0.01, "select": "last"},
        "quick": _QUICK | {"frozen": 0.015, "crop_area": 0.8, "shift": 0, "select": "last"},
        "features": {"lr": 0.015, "weight_decay": 0.006, "select": "last"},  # A head has a fifth of the loss.
    }
    search = {"tempering": (0.2, 0.4, 0.6)}
    judged_by = "worst-class"

    def restart(self) -> None:
        self.model = self.context.new_model(**self.network | ({"windowed": True} if self.scouting else {}))
        self.optimizer = self.context.new_optimizer(self.model)

    @property
    def scouting(self) -> int:
        """The steps on whole images, before any zoom."""
        return 0 if self.context.config.features else int(self.zoom_after * self.context.steps)

    def setup(self) -> None:
        self.applied = list(self.strengths)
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
        yield from self.training_stages()
        rows = self.unbiased_rows(_LEVELLING_IMAGES)
        features = self.data.outputs(self.model, features=True, rows=rows)
        for head in self.heads:  # A strength other than 1 tilts it towards some class.
            level_classes(head, features, self.data.targets[rows])
        # Any other rule of selection is shown every head, and chooses for itself.
        for place in [self.choose()] if self.context.config.select == "last" else range(len(self.heads)):
            self.model.head.load_state_dict(self.heads[place].state_dict())
            self.log("strength", self.applied[place])
            yield Stage(self.sampler(), steps=0)

    def training_stages(self) -> Iterator[Stage]:
        rest = Stage(self.sampler(), self.context.steps - self.scouting, selects=False)
        if self.scouting:
            yield Stage(self.sampler(), self.scouting, selects=False)
        if self.scouting and (box := self.evidence()) is not None:
            unzoomed = self.model, self.heads, self.optimizer, self.applied
            to_beat = max(self.scores()) - self.tolerance
            self.restart()
            self.setup()
            self.model.window.box.copy_(box)
            self.applied = [_ZOOM_BOOST * strength for strength in self.strengths]
            log.info("Zooming in on %s.", self.model.window.described())
            yield rest
            if max(self.scores()) >= to_beat:
                return
            log.info("Validation is worse with the zoom. Going back to whole images.")
            self.model, self.heads, self.optimizer, self.applied = unzoomed
        yield rest

    def sampler(self) -> Sampler:
        return stream(self.draw_weights(self.tempering), self.context.config.batch_size)

    def draw_weights(self, tempering: float) -> np.ndarray:
        return class_balanced(self.data).cpu().numpy() * self.beliefs() ** (tempering - 1)

    def unbiased_rows(self, count: int) -> np.ndarray:
        """A draw in which the probe says nothing about the class."""
        draws = stream(self.draw_weights(tempering=0), count, replace=True)
        return next(draws(np.random.default_rng(self.context.config.seed)))

    def loss(self, batch: Batch) -> Tensor:
        features, log_priors = self.model.features(batch.images), self.log_priors[batch.rows]
        losses = [
            # The draws have cancelled 1 - tempering of the prior already.
            F.cross_entropy(head(features) + (strength - 1 + self.tempering) * log_priors, batch.targets)
            for head, strength in zip(self.heads, self.applied, strict=True)
        ]
        return torch.stack(losses).mean()

    def evidence(self) -> Tensor | None:
        def logits_of(images: Tensor) -> Tensor:
            features = self.model.features(images)
            return torch.stack([head(features) for head in self.heads]).mean(dim=0)

        rows = self.unbiased_rows(_ZOOM_BATCHES * _ZOOM_BATCH).reshape(_ZOOM_BATCHES, -1)
        self.model.eval()
        try:
            found = sensitivity(logits_of, (self.data.batch(part, 0) for part in rows))
        except RuntimeError as error:  # A user's network may train well, yet use NumPy on its pixels.
            log.warning("There is no zoom, since the gradient of the pixels failed: %s", error)
            return None
        finally:
            self.model.train()
        # Mirror images have their evidence on the other side.
        box = box_around(found + found.flip(1) if self.context.config.flip else found)
        return box if is_narrow(box) else None

    @torch.no_grad()
    def scores(self) -> list[float]:
        """Each head's accuracy on validation, averaged over classes."""
        val = self.context.val
        features = val.outputs(self.model, features=True)
        hits = torch.stack([head(features).argmax(dim=1) == val.targets for head in self.heads])
        return (100 * hits.float() @ class_balanced(val)).tolist()

    def choose(self) -> int:
        """A near tie goes to the stronger head, since validation may share the bias and reward it."""
        scores = self.scores()
        near_best = [place for place, score in enumerate(scores) if score >= max(scores) - self.tolerance]
        chosen = max(near_best, key=self.strengths.__getitem__)
        tried = ", ".join(f"{s:g}: {score:.1f}" for s, score in zip(self.applied, scores, strict=True))
        log.info("Keeping strength %g. Validation's mean over classes: %s.", self.applied[chosen], tried)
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
