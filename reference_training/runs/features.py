"""A frozen backbone's features as an array, for the user's own models."""

from typing import Any

import numpy as np

from multiceleba._util.errors import unknown_name
from multiceleba._util.files import PathLike
from multiceleba.benchmark import store
from reference_training.config.resolve import resolve
from reference_training.engine.hardware import Hardware
from reference_training.engine.method import Method
from reference_training.features.cache import FeatureCache
from reference_training.networks.from_user import named_by_user, split_model

_SETTINGS = ("benchmark", "model", "pretrained", "weights", "resolution", "grid", "input_scale", "precision")


def load_features(
    split: str = "train", *, root: PathLike | None = None, device: str | None = None, **settings: Any
) -> np.ndarray:
    """A row of float32 for each item of the split, in order. They are computed once, and kept under the root.

    Args:
        split: "train", "val" or "test".
        root: Where benchmarks are stored.
        device: By default a GPU if there is one.
        settings: `benchmark`, `model`, `pretrained`, `weights`, `resolution`, `grid`, `input_scale` and
            `precision`, as for `train(preset="features")`, which then standardises them.
    """
    if unknown := sorted(settings.keys() - {*_SETTINGS}):
        raise unknown_name("setting of features", unknown[0], _SETTINGS)
    settings, module = split_model(settings)
    benchmark = store.load(resolve(Method, "features", settings)[0].benchmark, root)
    config = resolve(Method, "features", settings, benchmark.record.data_set)[0]
    hardware = Hardware.choose(device, config.precision, compile=False, steps=0)
    given = named_by_user(config.model if module is None else module)
    cache = FeatureCache(
        config, benchmark.record.preprocessing, hardware.device, hardware.bfloat16, root, given
    )
    return cache.of(benchmark.split(split)).numpy()
