"""The settings that all methods share. A method's own settings are the fields of its class."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from multiceleba._util.names import OFFICIAL

Count = Annotated[int, Meta(ge=1)]
SeveralCount = Annotated[int, Meta(ge=2)]
Share = Annotated[float, Meta(gt=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Precision = Literal["auto", "float32", "bfloat16"]
Preset = Literal["paper", "quick", "sprint", "features"]
Select = Literal[
    "worst", "unbiased", "indist", "inferred", "inferred-mean", "worst-class", "accuracy", "last"
]
MODEL_FILE = "model.safetensors"
RECORD_FILE, MAX_RECORD_BYTES = "config.json", 256 << 20


@dataclass(frozen=True)
class Config:
    """Settings for every method. The defaults shown are the preset's."""

    seed: Annotated[int, Meta(ge=0)] = 0
    """Fixes the initial weights, the sampling and the augmentation."""
    benchmark: str = OFFICIAL
    """Which built benchmark to train on."""
    biases: str | None = None
    """The biases to train and select with. None: those it was built with."""
    label_model: str | None = None
    """The backbone that guesses unknown bias labels, for a method that needs them. None: as `model`."""
    label_resolution: Count | None = None
    """The images' side in pixels for that backbone. None: as `resolution`."""

    model: str = "resnet18"
    """The backbone: resnet18, mlp, any timm model, hf-hub:NAME, transformers:NAME, or FILE.py:FUNCTION."""
    pretrained: bool = True
    """Start from the model's weights on the Hub. For your own network: whether it has been trained."""
    weights: str | None = None
    """Start from this safetensors file, or from this finished run's backbone, instead."""
    frozen: Fraction = 0.0
    """This share of the backbone's weights, counted from the input, is not trained."""
    features: bool = False
    """Train only a head, on the frozen backbone's features. They are computed once, and kept."""
    grid: Annotated[int, Meta(ge=0, le=7)] = 0
    """With `features`: keep a vector for each box of a grid this many wide. 0: one for the whole image."""
    resolution: Count | None = None
    """The images' side in pixels. None: the benchmark's own."""
    input_scale: Positive = 1.0
    """The network first multiplies the images by this."""
    precision: Precision = "auto"
    """auto takes bfloat16 only where the hardware is faster with it."""

    batch_size: SeveralCount = 512
    """Images in a step."""
    epochs: Positive | None = 60
    """Length of training. An epoch is as many draws as there are training images."""
    steps: Count | None = None
    """Length of training, in place of epochs."""
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    """Only adamw decouples the weight decay."""
    lr: Positive = 2e-4
    """The network's learning rate."""
    momentum: Fraction = 0.9
    """The momentum of sgd."""
    weight_decay: NonNegative = 1.0
    """Applied to every parameter."""
    schedule: Literal["constant", "cosine"] = "constant"
    """cosine warms up for 5% of the steps, then falls to zero."""
    averaging: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """Evaluate a moving average of the weights, with this decay. 0: none."""
    flip: bool = False
    """Mirror half of the training images."""
    shift: Annotated[int, Meta(ge=0)] = 0
    """Move training images by up to this many pixels."""
    crop_area: Share = 1.0
    """Train on random boxes of at least this share of the area, resized. 1: none."""
    augment: str | None = None
    """Change each training image by randaugment, trivialaugment, colorjitter or FILE.py:FUNCTION."""

    select: Select = "worst"
    """Keep the weights with the best of this validation score. worst is the lowest cell, unbiased the mean
    of the cells, and indist the cells weighted as in training. The others read no bias label."""
    eval_every: Count | None = None
    """Steps between validations. None: an epoch. The first such stretch has three extra ones."""
    eval_images: Count | None = None
    """If validation has ten times this many images, choose weights on a draw of this size. None: on all."""
    patience: Positive | None = 50
    """Stop after this many epochs without a new best. None: never."""
    snapshots: bool = False
    """Keep the weights at each validation, for `reference_training.curvature`."""


AVERAGED_ADAMW = {"optimizer": "adamw", "lr": 3e-4, "weight_decay": 0.05, "averaging": 0.97}
# Strong decay keeps small cells from being learnt by heart. It shrinks the weights too fast to average them.
DECAYED_SGD = {"optimizer": "sgd", "lr": 1.2e-3, "weight_decay": 0.5, "averaging": 0.0}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},  # Config's defaults are the paper's, for MOO on MultiCelebA.
    "quick": {
        "resolution": 112,
        "batch_size": 128,
        "steps": 400,
        **AVERAGED_ADAMW,
        "schedule": "cosine",
        "flip": True,
        "shift": 4,
        "eval_every": 40,
        "eval_images": 512,
        "patience": None,
    },
    "sprint": {  # On top of quick. In a ResNet-18, it freezes the first convolution and the first stage.
        "resolution": 96,
        "batch_size": 56,
        "steps": 330,
        "frozen": 0.015,
        "averaging": 0.96,
        "shift": 3,
        "eval_every": 110,
        "eval_images": 256,
    },
    "features": {
        "features": True,
        "resolution": 112,
        "batch_size": 256,
        "steps": 400,
        "optimizer": "sgd",
        "lr": 0.003,
        "weight_decay": 0.03,
        "schedule": "cosine",
        "eval_every": 100,
        "patience": None,
    },
}


PAPER_RATES = (1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 1e-2, 2e-2, 5e-2)


def search_ranges(preset: str, config: Config) -> dict[str, tuple[Any, ...]]:
    """What a sweep tries for every method: the paper's Table A3, or for quick the defaults' neighbours."""
    if preset == "paper":
        return {"lr": PAPER_RATES, "weight_decay": (0, 1e-4, 1e-2, 1e-1, 1)}
    return {
        "lr": tuple(round(factor * config.lr, 10) for factor in (1 / 3, 1, 3)),
        "weight_decay": tuple(round(factor * config.weight_decay, 10) for factor in (0.3, 1, 3)),
    }
