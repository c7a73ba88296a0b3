"""What a run's networks are fed: images, or a frozen backbone's cached features."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from multiceleba._util.files import PathLike
from multiceleba.benchmark.benchmark import Benchmark, Split
from reference_training.config.schema import Config
from reference_training.data.inputs import Inputs, open_inputs
from reference_training.data.split import Examples
from reference_training.engine.hardware import Hardware
from reference_training.features.cache import FeatureCache
from reference_training.features.inputs import StandardisedFeatures
from reference_training.networks.classifier import Architecture, Classifier, save_model
from reference_training.networks.factories import CACHED, Request, factory_of
from reference_training.networks.from_user import named_by_user, refuse_unsavable
from reference_training.networks.starting import starting_architecture


class Feed:
    def __init__(
        self, benchmark: Benchmark, config: Config, hardware: Hardware, module: Any, root: PathLike | None
    ) -> None:
        self._benchmark, self._config, self._hardware, self._root = benchmark, config, hardware, root
        rule, classes = benchmark.record.preprocessing, len(benchmark.record.target.values)
        inputs = replace(rule, size=config.resolution or rule.size)
        self.given = None
        if factory_of(config.model).is_users:
            self.given = named_by_user(config.model if module is None else module)
            refuse_unsavable(config.model, Request(inputs.size, given=self.given))
        self._features: StandardisedFeatures | None = None
        if config.features:
            self._features = StandardisedFeatures(
                self.cache(), self._split("train"), inputs.size, hardware.device
            )
            self.architecture = Architecture(
                CACHED, classes, inputs, blueprint={"width": self._features.width}
            )
        else:
            self.architecture = starting_architecture(config, inputs, classes)

    def examples(self, name: str, with_bias_labels: bool) -> Examples:
        split = self._split(name)
        inputs, size = self._inputs(split), self._config.batch_size
        return Examples(split, inputs, size, with_bias_labels, shared=True, compiled=self._hardware.compile)

    def cache(self, model: str | None = None, **changes: Any) -> FeatureCache:
        """Of the run's backbone as it starts, or of the one that is named, with its pretrained weights."""
        config, given, hardware = self._config, self.given, self._hardware
        if model:
            other: dict[str, Any] = {"model": model, "pretrained": True, "weights": None, "input_scale": 1.0}
            config, given = replace(config, **other, grid=0), named_by_user(model)
        rule = self._benchmark.record.preprocessing
        return FeatureCache(
            replace(config, **changes), rule, hardware.device, hardware.bfloat16, self._root, given
        )

    def frozen_features(self, model: str | None = None, **changes: Any) -> tuple[torch.Tensor, torch.Tensor]:
        cache, device = self.cache(model, **changes), self._hardware.device
        return cache.of(self._split("train")).to(device), cache.of(self._split("val")).to(device)

    def save(self, model: Classifier, path: Path) -> None:
        """The file always holds a network that takes images."""
        (self._features.save_with_backbone if self._features else save_model)(model, path)

    def _split(self, name: str) -> Split:
        return self._benchmark.split(name, self._config.biases)

    def _inputs(self, split: Split) -> Inputs:
        if self._features:
            return self._features.train if split.name == "train" else self._features.of(split)
        return open_inputs(split, self._config, self._hardware.device, self._hardware.compile)
