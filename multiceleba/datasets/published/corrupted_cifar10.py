"""CIFAR-10 with a corruption for each class (Lee et al., 2021). From your copy."""

from pathlib import Path

from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.datasets import disent_release
from multiceleba.datasets.data_set import CDVG_SETTINGS, Contents, DataSet, numbered
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.tree import Tree

_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
# Which number is which corruption is not confirmed for the release.
CORRUPTION = numbered("corruption", tuple(f"corruption {k}" for k in range(10)))


def read(request: BuildRequest, root: Path) -> Contents:
    assert request.source
    return disent_release.read_share(Tree.open(request.source, root), "cifar10c", 32, CORRUPTION, request)


_NETWORK = {"model": "resnet18", "pretrained": False, "flip": True, "shift": 4, "select": "last"}

DATA_SET = DataSet(
    read,
    Attribute("object", "object", _CLASSES),
    (CORRUPTION,),
    metric="accuracy",
    preprocessing=Preprocessing(
        crop=32, size=32, mean=disent_release.CIFAR_MEAN, std=disent_release.CIFAR_STD
    ),
    get_it=disent_release.GET_IT,
    image_size=(32, 32),
    guiding=(0.99,),
    backbone=("resnet18", "none"),
    presets={
        "paper": _NETWORK | CDVG_SETTINGS | {"batch_size": 256, "epochs": 500},
        "quick": _NETWORK | {"resolution": None, "steps": 2000, "eval_every": 400},
    },
)
