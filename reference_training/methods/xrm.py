"""XRM: twins that relabel each other's images find environments, then GroupDRO (Pezeshki et al., 2024)."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor

from reference_training.config.schema import Count, Positive
from reference_training.data.split import Batch, Sampler
from reference_training.engine.method import Stage, descend
from reference_training.engine.schedule import unscheduled
from reference_training.methods._robust import Robust
from reference_training.networks.factories import is_pretrained
from reference_training.parts.linear_fit import zeroed_layer
from reference_training.parts.twins import Twins

log = logging.getLogger("multiceleba.train")

_TWIN_BATCH = 128
_TWIN_DECAY = 1e-4
_BRIEF = {"twin_steps": 300, "twin_rates": (3e-4, 1e-3, 3e-3, 1e-2), "weight_lr": 0.1}


@dataclass
class XRM(Robust, name="xrm"):
    """Settings of xrm. A twin is a layer on frozen features or, if nothing is pretrained, a whole network."""

    twin_steps: Count = 10_001
    """The twins' length of training. It comes on top of epochs or steps."""
    twin_rates: Annotated[tuple[Positive, ...], Meta(min_length=1)] = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3)
    """A pair is trained at each rate. The one that changes the most labels is kept."""

    presets = {
        "paper": {"lr": 1e-4, "weight_decay": 1e-4, "batch_size": 128, "steps": 10_001, "select": "inferred"},
        "quick": _BRIEF | {"select": "inferred"},
        "features": _BRIEF | {"eval_every": 40},
    }
    search = {"weight_lr": (0.001, 0.01, 0.1)}
    search_on_features = {"weight_lr": (0.01, 0.03, 0.1, 0.3)}
    judged_by = "inferred"
    not_saved = ("frozen_features",)

    def stages(self) -> Iterator[Stage]:
        self.make_twins()
        batches = self.data.ordinary(batch_size=_TWIN_BATCH)
        yield Stage(batches, self.twin_steps, selects=False, step=self.twin_step)
        environments, self.val_environments = self.best_environments()
        del self.pairs, self.twin_optimizer, self.frozen_features
        keys = np.column_stack([self.data.classes, environments])
        self.weigh(self.data.inferred_groups(keys, "class {}, environment {}"))
        yield from super().stages()

    def sampler(self) -> Sampler:
        return self.data.ordinary()

    def inferred_groups(self) -> np.ndarray:
        return self.val_environments * self.data.num_classes + self.context.val.classes

    def make_twins(self) -> None:
        context = self.context
        is_linear = context.config.features or is_pretrained(context.config)
        self.frozen_features = context.frozen_features() if is_linear else None

        def twin() -> torch.nn.Module:
            if self.frozen_features:
                return zeroed_layer(self.frozen_features[0], self.data.num_classes)
            return context.new_model(may_compile=False)

        coins = (torch.rand(len(self.data)) < 0.5).to(self.device)
        self.pairs = [Twins(twin(), twin(), coins, self.data.targets) for _ in self.twin_rates]
        groups: list[dict[str, Any]] = [
            {"params": pair.parameters(), "lr": rate, "weight_decay": _TWIN_DECAY}
            for pair, rate in zip(self.pairs, self.twin_rates, strict=True)
        ]
        optimizer = torch.optim.SGD(groups, momentum=0.9) if is_linear else torch.optim.Adam(groups)
        self.twin_optimizer = unscheduled(optimizer)

    def twin_step(self, batch: Batch) -> Tensor:
        inputs = self.frozen_features[0][batch.rows] if self.frozen_features else batch.images
        losses = torch.stack([pair.loss(inputs, batch.rows) for pair in self.pairs])
        return descend(losses.sum(), self.twin_optimizer) / len(losses)

    def best_environments(self) -> list[np.ndarray]:
        """Of the pair that changed the most labels. Pairs that divide every class come first."""
        found = [self.environments(pair) for pair in self.pairs]
        classes = self.data.classes, self.context.val.classes
        divides = [
            all(map(divides_every_class, environments, classes, strict=True)) for environments in found
        ]
        changed = [
            np.average(pair.labels.cpu().numpy() != self.data.classes, weights=self.data.frequency)
            for pair in self.pairs
        ]
        best = max(range(len(found)), key=lambda place: (divides[place], changed[place]))
        if not divides[best]:
            log.warning("XRM's twins leave a class in one environment. Try other --twin-rates.")
        self.log("twin rate", self.twin_rates[best])
        self.log("changed labels", float(changed[best]))
        return found[best]

    @torch.no_grad()
    def environments(self, pair: Twins) -> list[np.ndarray]:
        """For training and for validation: whether either twin misses the true class."""
        found, frozen = [], self.frozen_features
        for place, part in enumerate((self.data, self.context.val)):
            twins: Any = pair.first, pair.second
            logits = torch.stack([twin(frozen[place]) if frozen else part.outputs(twin) for twin in twins])
            found.append((logits.argmax(dim=2) != part.targets).any(dim=0).cpu().numpy())
        return found


def divides_every_class(environments: np.ndarray, classes: np.ndarray) -> bool:
    return np.array_equal(np.unique(classes[environments]), np.unique(classes[~environments]))
