"""Urban and country cars, biased by the background and an object (Li et al., 2023). From your copy."""

import re
from pathlib import Path

import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.benchmark.splits import TEST, TRAIN, VAL
from multiceleba.datasets.data_set import Contents, DataSet, numbered
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.tree import Tree

BIASES = (
    numbered("background", ("urban background", "country background"), "bg"),
    numbered("object", ("urban object", "country object"), "co_occur_obj"),
)
_BIASED, _EVEN = "bg-0.95_co_occur_obj-0.95", "bg-0.5_co_occur_obj-0.5"
_CELL = re.compile(
    r"/obj-(urban|country)_bg-(urban|country)_co_occur_obj-(urban|country)/[^/]+$", re.IGNORECASE
)


def read(request: BuildRequest, root: Path) -> Contents:
    assert request.source
    tree = Tree.open(request.source, root).find(_BIASED, _EVEN, called="urbancars")
    rows = []
    for folder, split in {f"{_BIASED}/train": TRAIN, f"{_EVEN}/val": VAL, f"{_EVEN}/test": TEST}.items():
        for image_id in tree.files(folder, ".jpg"):  # The PNGs beside them are masks.
            if (cell := _CELL.search(image_id)) is None:
                raise UserError(f"{image_id} in {tree} is in no cell's folder. Move it away.")
            rows.append((image_id, split, *(int(word.lower() == "country") for word in cell.groups())))
    columns = ["image_id", "split", "target", *(bias.column for bias in BIASES)]
    return Contents.in_tree(pd.DataFrame(rows, columns=columns), tree)


_SGD = {"optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-4, "batch_size": 128, "epochs": 300}
_MOO = {"lr": 1e-2, "momentum": 0, "weight_decay": 0.1, "crop_area": 0.7}

DATA_SET = DataSet(
    read,
    Attribute("car", "obj", ("urban car", "country car")),
    BIASES,
    metric="CC",
    preprocessing=Preprocessing(size=256),
    get_it="The scripts in https://github.com/facebookresearch/Whac-A-Mole make it.",
    sizes={"train": (3610, 3610, 190, 190, 190, 190, 10, 10), "val": (125,) * 8, "test": (125,) * 8},
    backbone=("resnet50", "ImageNet"),
    presets={
        "paper": _SGD | {"model": "resnet50", "flip": True},
        "paper moo": _MOO | {"weight_lr": 1e-3, "update_period": 10},
    },
)
