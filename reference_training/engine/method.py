"""The base of every training method. As it stands, it is ERM."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F

from multiceleba._util.errors import UserError
from reference_training.config.schema import AVERAGED_ADAMW, DECAYED_SGD, Config
from reference_training.data.split import Batch, Sampler
from reference_training.engine.context import Context


@dataclass(frozen=True)
class Stage:
    """A stretch of training steps."""

    sampler: Sampler
    """How its rows are drawn."""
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
    needs_pixels: ClassVar[bool] = False
    """It cannot run on cached features."""
    network: ClassVar[dict[str, Any]] = {}
    """The fields of `Architecture` that differ for this method's model."""
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """For each preset, the settings that differ for this method."""
    recipes: ClassVar[tuple[dict[str, Any], ...]] = (AVERAGED_ADAMW, DECAYED_SGD)
    """Settings that belong together, which a quick sweep tries before anything else."""
    search: ClassVar[dict[str, tuple[Any, ...]]] = {}
    """The values that a sweep tries, beside those for the learning rate and the weight decay."""
    search_on_features: ClassVar[dict[str, tuple[Any, ...]]] = {}
    """On cached features, these take the place of `search`, if there are any."""
    judged_by: ClassVar[str | None] = None
    """With `select="last"`, the validation metric by which a sweep chooses. None: the benchmark's own."""
    not_saved: ClassVar[tuple[str, ...]] = ()
    """Attributes that a resumed run takes as `setup` makes them. Any class in the state may have this."""

    batch_parts: ClassVar[int] = 1
    """Its sampler yields this many equal parts, end to end. Each process gets a share of every part."""

    _names: ClassVar[tuple[str, ...]] = ()
    is_distributed: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None, distributed: bool = False) -> None:
        """A data set's presets for "paper NAME" apply to the method of that `name`, and to its subclasses.

        `distributed` says that it is right when processes share each batch. A subclass must say so anew.
        """
        cls._names = (*cls._names, name) if name else cls._names
        cls.is_distributed = distributed

    @classmethod
    def preset_keys(cls, preset: str) -> list[str]:
        return [f"{preset} {name}" for name in cls._names]

    @classmethod
    def check_fields(cls) -> None:
        own, taken = ({field.name for field in fields(schema)} for schema in (cls, Config))
        taken |= {*dir(Method), "context", "data", "device", "out", "root", "preset", "log_to"}
        if clash := own & taken:
            raise UserError(f"{cls.__name__} has a setting named {clash.pop()}, which is taken. Rename it.")
        declared = {
            name for name, kind in inspect.get_annotations(cls).items() if "ClassVar" not in str(kind)
        }
        if declared - own or any(f.default is MISSING and f.default_factory is MISSING for f in fields(cls)):
            raise UserError(
                f"To have settings, {cls.__name__} needs @dataclass and a default for each field."
            )

    @classmethod
    def labelled_splits(cls) -> list[str]:
        """Those whose bias labels it may see, for more than selection."""
        return ["train", "val"] if cls.uses_bias_labels else ["val"] if cls.trains_on_validation else []

    def searched(self, config: Config) -> dict[str, tuple[Any, ...]]:
        """The part of `search` that makes sense with these settings."""
        return (config.features and self.search_on_features) or self.search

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
        """How training rows are drawn. By default, as they come in the training set."""
        return self.data.ordinary()

    def loss(self, batch: Batch) -> torch.Tensor:
        """What `step` descends on. By default, the mean cross-entropy."""
        return F.cross_entropy(self.model(batch.images), batch.targets)

    def step(self, batch: Batch) -> torch.Tensor:
        """Update the model and return the loss. It should not make the host wait for the device."""
        return descend(self.loss(batch), self.optimizer)

    def stages(self) -> Iterator[Stage]:
        """Code after a `yield` runs once that stage is trained, and again when a run resumes past it."""
        yield Stage(self.sampler(), self.context.steps)

    def plain_stage(self, epochs: float) -> Stage:
        """Train the model as ERM does, as many methods begin."""
        steps = math.ceil(epochs * self.context.steps_per_epoch)
        return Stage(self.data.ordinary(), steps, selects=False, step=self.plain_step)

    def plain_step(self, batch: Batch) -> torch.Tensor:
        return descend(Method.loss(self, batch), self.optimizer)

    def log(self, name: str, value: torch.Tensor | float) -> None:
        """Add a number to the mean in the next row of `metrics.csv`. It does not wait for the device."""
        number = value.detach().float().mean() if isinstance(value, torch.Tensor) else float(np.mean(value))
        self.context.logged.append((name, number))

    def inferred_groups(self) -> np.ndarray:
        """An integer for each validation row, for `select="inferred"`. A negative one means no group.

        It is asked once, as the first stage that selects begins.
        """
        return self.context.val.classes

    def fitted_validation_rows(self) -> np.ndarray:
        """Those that it trains on, and that selection is therefore to leave out."""
        return np.empty(0, int)

    def contact_sheet(self) -> dict[tuple[int, str], np.ndarray]:
        """Training rows by class and description. The first of each are shown in `inferred-groups.png`."""
        return {}

    def group_weights(self) -> dict[str, float]:
        """Logged and plotted at each validation."""
        return {}


def descend(loss: torch.Tensor, *optimizers: torch.optim.Optimizer) -> torch.Tensor:
    """Clear the gradients, backpropagate `loss`, and step each optimiser. Returns the loss, detached."""
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
    return loss.detach()
