"""Land and water birds, biased by the background (Sagawa et al., 2020). Downloaded."""

import logging
from pathlib import Path

import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba._util.names import fold
from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.benchmark.splits import split_codes
from multiceleba.datasets.data_set import Contents, DataSet, numbered
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.download import RemoteFile, fetch, from_mirror, is_fetched
from multiceleba.sources.tree import Tree

log = logging.getLogger(__name__)
PLACE = numbered("place", ("on land", "on water"))
_FILE = "waterbird_complete95_forest2water2.tar.gz"
REMOTE = RemoteFile(
    _FILE,
    489_698_023,
    "56c51b77f7d17283ac97003d973e9107e8af9ceebffcb0c8be14d024f846f951",
    (f"https://downloads.cs.stanford.edu/nlp/data/dro/{_FILE}", f"https://nlp.stanford.edu/data/dro/{_FILE}"),
)


def read(request: BuildRequest, root: Path) -> Contents:
    source = request.source or _download(request.mirror, root / "downloads")
    tree = Tree.open(source, root).find("metadata.csv", called="waterbirds", fits=_lists_birds)
    columns = {"img_filename": "image_id", "split": "split", "y": "target", "place": PLACE.column}
    table = tree.table("metadata.csv", *columns).rename(columns=columns)
    numbers = table.columns[2:]
    table[numbers] = table[numbers].apply(pd.to_numeric, errors="coerce")
    table["split"] = split_codes(table["split"])
    if len(wrong := table["image_id"][table["split"].isna()]):
        raise UserError(f"In {tree}, the split of {wrong.iloc[0]} is not 0, 1 or 2.")
    return Contents.in_tree(table, tree)


def _lists_birds(tree: Tree) -> bool:
    return "imgfilename" in fold(tree.read("metadata.csv")[:2000])


def _download(mirror: str | None, folder: Path) -> Path:
    if not is_fetched(REMOTE, folder):
        log.info("Waterbirds is for non-commercial research and education only. Downloading to %s", folder)
    return fetch(from_mirror(REMOTE, mirror), folder)


_SGD = {"optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-4, "batch_size": 128, "epochs": 300}

DATA_SET = DataSet(
    read,
    Attribute("bird", "y", ("landbird", "waterbird")),
    (PLACE,),
    metric="worst",
    preprocessing=Preprocessing(fit="stretch", zoom=256 / 224),
    sizes={"train": (3498, 1057, 184, 56), "val": (467, 133, 466, 133), "test": (2255, 642, 2255, 642)},
    backbone=("resnet50", "ImageNet"),
    presets={
        "paper": _SGD | {"model": "resnet50", "flip": True, "crop_area": 0.7},
        "paper moo": {"weight_decay": 0.1, "epochs": 400, "weight_lr": 1e-3, "update_period": 5},
        "paper groupdro": {"lr": 1e-5, "weight_decay": 1.0},
        "paper jtt": {"lr": 1e-5, "weight_decay": 1.0, "batch_size": 64, "first_epochs": 60, "repeats": 100},
        "paper cnc": {"lr": 1e-4, "weight_decay": 1e-3, "set_size": 17, "temperature": 0.1},
    },
)
