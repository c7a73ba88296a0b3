"""The reference trainer: the paper's MOO method and its baselines, on one loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reference_training.examples import Batch
    from reference_training.method import Method, Stage, descend
    from reference_training.models import load_model
    from reference_training.schedule import unscheduled
    from reference_training.training import train
    from reference_training.weighting.moo import MOOWeighting

__all__ = ["Batch", "MOOWeighting", "Method", "Stage", "descend", "load_model", "train", "unscheduled"]
_MODULES = {
    "Batch": "examples",
    "MOOWeighting": "weighting.moo",
    "Method": "method",
    "Stage": "method",
    "descend": "method",
    "load_model": "models",
    "train": "training",
    "unscheduled": "schedule",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for torch.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
