"""The base of every training method. As it stands, it is ERM."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F

from reference_training.config import AVERAGED_ADAMW, DECAYED_SGD, Config
from reference_training.context import Context
from reference_training.examples import Batch, Sampler


@dataclass(frozen=True)
class Stage:
    """A stretch of training steps."""

    sampler: Sampler
    steps: int
    """With 0, the model is only evaluated."""
    selects: bool = True
    """Whether its weights are validated, and may be the result."""
    step: Callable[[Batch], torch.Tensor] | None = None
    """In place of the method's own `step`."""


@dataclass
class Method:
    """Subclass it and override what differs. Dataclass fields become settings and command-line flags.

    Its attributes are checkpointed, at any depth. `self.model` is the result.
    """

    uses_bias_labels: ClassVar[bool] = False
    """Unless this is set, the data it is given has none."""
    trains_on_validation: ClassVar[bool] = False
    """It fits weights to the validation split, and may use that split's bias labels."""
    network: ClassVar[dict[str, Any]] = {}
    """The fields of `Architecture` that differ for this method's model."""
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """For each preset, the settings that differ for this method."""
    recipes: ClassVar[tuple[dict[str, Any], ...]] = (AVERAGED_ADAMW, DECAYED_SGD)
    """Settings that belong together, which a quick sweep tries before anything else."""
    search: ClassVar[dict[str, tuple[Any, ...]]] = {}
    """The values that a sweep tries, beside those for the learning rate and the weight decay."""
    judged_by: ClassVar[str | None] = None
    """With `select="last"`, the validation metric by which a sweep chooses. None: the benchmark's own."""
    not_saved: ClassVar[tuple[str, ...]] = ()
    """Attributes that a resumed run takes as `setup` makes them. Any class in the state may have this."""

    @classmethod
    def needs_bias_labels(cls) -> bool:
        """Of any split, for more than selection."""
        return cls.uses_bias_labels or cls.trains_on_validation

    def searched(self, config: Config) -> dict[str, tuple[Any, ...]]:
        """The part of `search` that makes sense with these settings."""
        return self.search

    def start(self, context: Context) -> None:
        self.context = context
        self.data = context.train
        self.device = context.hardware.device
        self.restart()
        self.setup()

    def restart(self) -> None:
        """Begin again with a new model and optimiser."""
        self.model = self.context.new_model(**self.network)
        self.optimizer = self.context.new_optimizer(self.model)

    def setup(self) -> None:
        """Create any further state."""

    def sampler(self) -> Sampler:
        return self.data.ordinary()

    def loss(self, batch: Batch) -> torch.Tensor:
        return F.cross_entropy(self.model(batch.images), batch.targets)

    def step(self, batch: Batch) -> torch.Tensor:
        """Update the model and return the loss. It should not make the host wait for the device."""
        return descend(self.loss(batch), self.optimizer)

    def stages(self) -> Iterator[Stage]:
        """Code after a `yield` runs once that stage is trained, and again when a run resumes past it."""
        yield Stage(self.sampler(), self.context.steps)

    def plain_stage(self, epochs: float) -> Stage:
        """Train the model as ERM does, as many methods begin."""

        def step(batch: Batch) -> torch.Tensor:
            return descend(Method.loss(self, batch), self.optimizer)

        return Stage(self.data.ordinary(), math.ceil(epochs * self.context.steps_per_epoch), False, step)

    def group_weights(self) -> dict[str, float]:
        """Logged and plotted at each validation."""
        return {}


def descend(loss: torch.Tensor, *optimizers: torch.optim.Optimizer) -> torch.Tensor:
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
    return loss.detach()
