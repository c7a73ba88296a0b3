"""Digits on two coloured halves (Li et al., 2022). Made from MNIST, which is downloaded."""

from pathlib import Path

import numpy as np

from multiceleba.datasets import digits
from multiceleba.datasets.data_set import Contents, DataSet
from multiceleba.datasets.request import BuildRequest

BIASES = (digits.colour_bias("left", "left-color"), digits.colour_bias("right", "right-color"))


def read(request: BuildRequest, root: Path) -> Contents:
    return digits.generate(BIASES, paint, request, root)


def paint(grey: np.ndarray, colours: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """A white digit on its background."""
    sides = [digits.PALETTE[colours[:, 0]], 1 - digits.PALETTE[colours[:, 1]]]
    background = np.concatenate([255 * digits.with_noise(side, rng) for side in sides], axis=2)
    levels = background.astype(np.uint8).repeat(14, axis=2)
    return np.minimum(grey[..., None], 255 - levels) + levels  # The sum, capped without leaving uint8.


# Both papers' networks divide by 255 a second time, and their learning rates belong to that scale.
_PAPERS = {"input_scale": 1 / 255, "optimizer": "adam", "select": "unbiased", "patience": None}

DATA_SET = DataSet(
    read,
    digits.DIGIT,
    BIASES,
    metric="unbiased",
    preprocessing=digits.PREPROCESSING,
    guiding=(0.99, 0.95),
    backbone=("mlp", "none"),
    presets={
        "paper": digits.MLP | _PAPERS | {"lr": 0.02, "weight_decay": 1e-4, "batch_size": 512, "epochs": 60},
        "paper moo": {"weight_lr": 0.002, "update_period": 50},
        # As in DebiAN's code. Without bias labels, decay leaves a network nothing but the colours.
        **{f"paper {method}": {"weight_decay": 0} for method in ("erm", "lff", "debian", "eiil")},
        "paper pgi": {"weight_decay": 0, "invariance": 1},
        "paper probe-adjustment": {"select": "last", "weight_decay": 0},
        "paper xrm": {"select": "inferred", "weight_decay": 0, "twin_steps": 1001},
        "paper ula": {"select": "inferred-mean", "weight_decay": 0, "proxy_epochs": 10},
        "paper upweighting": {"lr": 3e-3},
        "quick": digits.MLP | digits.QUICK,
        "quick xrm": {"select": "inferred"},
        "quick ula": {"select": "inferred-mean"},
        "quick probe-adjustment": {"select": "last", "steps": 1500},
        "quick logit-adjustment": {"strength": 1.5, "tempering": 0.75, "shift": 1, "weight_decay": 0.5},
    },
)
