"""The reference trainer: the paper's MOO method and its baselines, on one loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiceleba.loading.ranks import whole_batch
    from reference_training.data.split import Batch
    from reference_training.engine.method import Method, Stage, descend
    from reference_training.engine.schedule import unscheduled
    from reference_training.networks.classifier import load_model
    from reference_training.runs.curvature import curvature
    from reference_training.runs.features import load_features
    from reference_training.runs.predict import predict
    from reference_training.runs.train import train
    from reference_training.weighting.groupdro import GroupDROLoss
    from reference_training.weighting.logit_adjusted import LogitAdjustedLoss
    from reference_training.weighting.moo import MOOWeighting

__all__ = [
    "Batch",
    "GroupDROLoss",
    "LogitAdjustedLoss",
    "MOOWeighting",
    "Method",
    "Stage",
    "curvature",
    "descend",
    "load_features",
    "load_model",
    "predict",
    "train",
    "unscheduled",
    "whole_batch",
]
_MODULES = {
    "Batch": "data.split",
    "GroupDROLoss": "weighting.groupdro",
    "LogitAdjustedLoss": "weighting.logit_adjusted",
    "MOOWeighting": "weighting.moo",
    "Method": "engine.method",
    "Stage": "engine.method",
    "curvature": "runs.curvature",
    "descend": "engine.method",
    "load_features": "runs.features",
    "load_model": "networks.classifier",
    "predict": "runs.predict",
    "train": "runs.train",
    "unscheduled": "engine.schedule",
    "whole_batch": "data.split",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for torch.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
