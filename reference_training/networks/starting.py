"""The network that a run's settings describe, at its initial weights."""

from pathlib import Path
from typing import Any

from multiceleba.benchmark.record import Preprocessing
from reference_training.config.schema import Config
from reference_training.networks.classifier import Architecture, Classifier, described_model
from reference_training.networks.factories import factory_of, is_pretrained


def starting_architecture(config: Config, inputs: Preprocessing, num_classes: int) -> Architecture:
    """Weights from an earlier run go on getting the normalisation and window that they were trained with."""
    earlier = described_model(Path(config.weights)) if config.weights else None
    return Architecture(
        config.model,
        num_classes,
        inputs,
        own_normalisation=factory_of(config.model).is_users or is_pretrained(config),
        input_scale=config.input_scale,
        normalisation=earlier.normalisation if earlier else None,
        grid=config.grid,
        windowed=earlier.windowed if earlier else False,
    )


def starting_model(architecture: Architecture, config: Config, bfloat16: bool, given: Any) -> Classifier:
    """Its head is random."""
    model = Classifier(architecture, config.pretrained and not config.weights, bfloat16, given)
    if config.weights:
        model.load_backbone(Path(config.weights))
    model.freeze(config.frozen)
    return model
