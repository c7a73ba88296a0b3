"""What a method is given to work with. The test split is not part of it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike
from multiceleba.benchmark.benchmark import Benchmark
from reference_training.config.schema import Config
from reference_training.data.split import Examples
from reference_training.data.views import Views
from reference_training.engine.feed import Feed
from reference_training.engine.hardware import Hardware
from reference_training.networks.classifier import Architecture, Classifier
from reference_training.networks.factories import factory_of
from reference_training.networks.recompute import recompute_large_activations
from reference_training.networks.starting import starting_model


@dataclass(frozen=True)
class Context:
    config: Config
    hardware: Hardware
    architecture: Architecture
    train: Examples
    val: Examples
    feed: Feed
    """The trainer's own, for the test split and for saving."""
    logged: list[tuple[str, torch.Tensor | float]] = field(default_factory=list)
    """What `Method.log` was given, until the loop collects it."""

    @classmethod
    def open(
        cls,
        benchmark: Benchmark,
        config: Config,
        hardware: Hardware,
        labelled: Collection[str],
        module: torch.nn.Module | None = None,
        root: PathLike | None = None,
    ) -> Context:
        """Only the splits named in `labelled` come with their bias labels. Features are kept under `root`."""
        feed = Feed(benchmark, config, hardware, module, root)
        train, val = (feed.examples(name, name in labelled) for name in ("train", "val"))
        return cls(config, hardware, feed.architecture, train, val, feed)

    @property
    def given(self) -> Any:
        """The user's own network, or the function that makes it."""
        return self.feed.given

    @cached_property
    def normalisation(self) -> Views:
        self._require_pixels()
        return Views(self.architecture.inputs.mean, self.architecture.inputs.std, self.hardware.device)

    def frozen_features(self, model: str | None = None, **changes: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Of training and validation, by the run's backbone as it starts, or by a pretrained `model`.

        They are cached. `changes` may set another `resolution` or `grid`.
        """
        return self.feed.frozen_features(model, **changes)

    @property
    def batch_pixels(self) -> int:
        return self.config.batch_size * (1 if self.config.features else self.train.size**2)

    @property
    def steps_per_epoch(self) -> int:
        return _epoch_steps(self.config, len(self.train))

    @property
    def steps(self) -> int:
        return total_steps(self.config, len(self.train))

    def new_model(self, may_compile: bool = True, **changes: Any) -> Classifier:
        """The configured network, with any `changes`, at its initial weights and with a random head."""
        architecture = replace(self.architecture, **changes)
        if self.config.features:
            return self._placed(Classifier(architecture), may_compile=False)
        architecture = replace(architecture, adapter=None)  # The backbone's own features can be shaped.
        model = starting_model(architecture, self.config, self.hardware.bfloat16, self.given)
        return self._placed(model, may_compile)

    def new_side_model(self, name: str) -> Classifier:
        """Another kind of network, with random weights."""
        self._require_pixels()
        architecture = Architecture(name, self.train.num_classes, self.architecture.inputs, False)
        return self._placed(Classifier(architecture, bfloat16=self.hardware.bfloat16), may_compile=False)

    def _require_pixels(self) -> None:
        if self.config.features:
            raise needs_pixels("This method")

    def _placed(self, model: Classifier, may_compile: bool) -> Classifier:
        factory = factory_of(model.architecture.model)
        model.place(self.hardware.device)
        if self.hardware.compile and may_compile:
            model.compile(dynamic=False)
        elif self.hardware.device.type == "cpu" and factory.is_plain_resnet:
            for backbone in model.backbones():
                recompute_large_activations(backbone)
        return model

    def new_optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer:
        config = self.config
        options: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
        if self.hardware.device.type in ("cuda", "cpu"):
            options["fused"] = True
        if config.optimizer == "sgd":
            return torch.optim.SGD(model.parameters(), momentum=config.momentum, **options)
        adam = torch.optim.Adam if config.optimizer == "adam" else torch.optim.AdamW
        return adam(model.parameters(), **options)


def needs_pixels(method: str) -> UserError:
    return UserError(f"{method} needs pixels, so it cannot run on cached features. Try --preset quick.")


def total_steps(config: Config, images: int) -> int:
    return config.steps or math.ceil((config.epochs or 0) * _epoch_steps(config, images))


def _epoch_steps(config: Config, images: int) -> int:
    return math.ceil(images / config.batch_size)
