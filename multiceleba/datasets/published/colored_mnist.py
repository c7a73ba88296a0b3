"""Coloured digits (Lee et al., 2021). Your copy of the release, or else generated from MNIST."""

from pathlib import Path
from typing import Any

import numpy as np

from multiceleba.datasets import digits, disent_release
from multiceleba.datasets.data_set import CDVG_SETTINGS, Contents, DataSet
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.tree import Tree

COLOUR = digits.colour_bias("colour", "color")


def read(request: BuildRequest, root: Path) -> Contents:
    tree = request.source and Tree.open(request.source, root)
    if tree and tree.folders_with("test", fits=disent_release.has_shares_of(28)):
        return disent_release.read_share(tree, "cmnist", 28, COLOUR, request)
    return digits.generate([COLOUR], paint, request, root, generated=True)


def paint(grey: np.ndarray, colours: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """A coloured digit on black."""
    pixels = np.empty((*grey.shape, 3), dtype=np.uint8)
    tints = digits.with_noise(digits.PALETTE[colours[:, 0]], rng)
    return np.multiply(grey[..., None], tints, out=pixels, casting="unsafe")


_TRANSLATOR = {"residual_blocks": 3, "critic_layers": 4, "reconstruction": 500, "translator_steps": 5000}
_BRIEF_TRANSLATOR = {"translator_steps": 3000, "translator_lr": 5e-4, "translator_size": None}
_PAPERS: dict[str, dict[str, Any]] = {
    "cdvg": _TRANSLATOR | {"projection": (100,)},
    "disent": {"bias_weight": 10, "swap_weight": 1},
    "rebias": {"bias_model": "pixelnet", "kernel_width": 1},
    "softcon": {"bias_model": "pixelnet", "class_weight": 0.01, "rarity_cap": 10},
}
_QUICK: dict[str, dict[str, Any]] = _PAPERS | {
    "cdvg": _PAPERS["cdvg"] | _BRIEF_TRANSLATOR | {"translated_weight": 10},
    "lwbc": {"members": 20},
    "pgi": {"invariance": 1, "partition_steps": 400},
    "rebias": _PAPERS["rebias"] | {"independence": 100},
}

DATA_SET = DataSet(
    read,
    digits.DIGIT,
    (COLOUR,),
    metric="accuracy",
    preprocessing=digits.PREPROCESSING,
    image_size=(28, 28),
    guiding=(0.99,),
    backbone=("mlp", "none"),
    presets={
        "paper": digits.MLP | CDVG_SETTINGS | {"batch_size": 256, "epochs": 200},
        # The release's validation split is as biased as its training split.
        "quick": digits.MLP | digits.QUICK | {"steps": 1500, "eval_every": 300, "select": "last"},
        **{f"paper {name}": own for name, own in _PAPERS.items()},
        **{f"quick {name}": own for name, own in _QUICK.items()},
    },
)
