"""What a method is given to work with. The test split is not part of it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from multiceleba.benchmark.benchmark import Benchmark, Split
from reference_training.config.schema import Config
from reference_training.data.inputs import open_inputs
from reference_training.data.split import Examples
from reference_training.data.views import Views
from reference_training.engine.hardware import Hardware
from reference_training.networks.classifier import Architecture, Classifier
from reference_training.networks.factories import Request, factory_of, is_pretrained
from reference_training.networks.from_user import named_by_user, refuse_unsavable
from reference_training.networks.recompute import recompute_large_activations


@dataclass(frozen=True)
class Context:
    config: Config
    hardware: Hardware
    architecture: Architecture
    normalisation: Views
    train: Examples
    val: Examples
    given: Any = None
    """The user's own network, or the function that makes it."""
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
    ) -> "Context":
        """Only the splits named in `labelled` come with their bias labels."""
        train, val = (
            open_examples(benchmark.split(name, config.biases), config, hardware, name in labelled)
            for name in ("train", "val")
        )
        inputs, classes = replace(benchmark.record.preprocessing, size=train.size), train.num_classes
        given, is_users = None, factory_of(config.model).is_users
        if is_users:
            given = named_by_user(config.model if module is None else module)
            refuse_unsavable(config.model, Request(train.size, given=given))
        network = Architecture(
            config.model, classes, inputs, is_users or is_pretrained(config), config.input_scale
        )
        return cls(
            config, hardware, network, Views(inputs.mean, inputs.std, hardware.device), train, val, given
        )

    @property
    def batch_pixels(self) -> int:
        return self.config.batch_size * self.train.size**2

    @property
    def steps_per_epoch(self) -> int:
        return _epoch_steps(self.config, len(self.train))

    @property
    def steps(self) -> int:
        return total_steps(self.config, len(self.train))

    def new_model(self, may_compile: bool = True, **changes: Any) -> Classifier:
        """The configured network, with any `changes`, at its initial weights and with a random head."""
        config = self.config
        architecture = replace(self.architecture, **changes)
        pretrained = config.pretrained and not config.weights
        model = Classifier(architecture, pretrained, self.hardware.bfloat16, self.given)
        if config.weights:
            model.load_backbone(Path(config.weights))
        model.freeze(config.frozen)
        return self._placed(model, may_compile)

    def new_side_model(self, name: str) -> Classifier:
        """Another kind of network, with random weights."""
        architecture = replace(self.architecture, model=name, own_normalisation=False, input_scale=1.0)
        return self._placed(Classifier(architecture, bfloat16=self.hardware.bfloat16), may_compile=False)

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


def open_examples(split: Split, config: Config, hardware: Hardware, with_bias_labels: bool) -> Examples:
    inputs = open_inputs(split, config, hardware.device, hardware.compile)
    return Examples(split, inputs, config.batch_size, with_bias_labels, shared=True)


def total_steps(config: Config, images: int) -> int:
    return config.steps or math.ceil((config.epochs or 0) * _epoch_steps(config, images))


def _epoch_steps(config: Config, images: int) -> int:
    return math.ceil(images / config.batch_size)
