"""Six actions, biased by their places, without bias labels (Nam et al., 2020). From your copy."""

from pathlib import Path

import msgspec
import pandas as pd

from multiceleba._util.delimited import decode_text
from multiceleba._util.errors import UserError
from multiceleba._util.files import from_json
from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.benchmark.splits import TEST, TRAIN
from multiceleba.datasets.data_set import Contents, DataSet
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.tree import Tree

ACTIONS = ("climbing", "diving", "fishing", "racing", "throwing", "pole vaulting")  # DebiAN's order


class _Image(msgspec.Struct):
    train: bool


def read(request: BuildRequest, root: Path) -> Contents:
    assert request.source
    tree = Tree.open(request.source, root).find("train", "test", called="BAR", fits=_shows_actions)
    rows = []
    for image_id in sorted(_listed(tree)):
        folder, _, name = image_id.lower().partition("/")
        if (action := name.rpartition("_")[0]) not in ACTIONS:
            raise UserError(f"{image_id} in {tree} is not named after one of BAR's actions.")
        rows.append((image_id, TRAIN if folder == "train" else TEST, ACTIONS.index(action)))
    return Contents.in_tree(pd.DataFrame(rows, columns=["image_id", "split", "target"]), tree)


def _shows_actions(tree: Tree) -> bool:
    return any(name.lower().rpartition("_")[0] in ACTIONS for name in tree.below("train").children)


def _listed(tree: Tree) -> list[str]:
    """The list shows which images a copy lacks."""
    if not tree.child("metadata.json"):
        return tree.files("train", ".jpg") + tree.files("test", ".jpg")
    origin = f"metadata.json in {tree}"
    images = from_json(decode_text(tree.read("metadata.json"), origin), dict[str, _Image], origin)
    train, test = tree.child("train"), tree.child("test")
    return [f"{train if image.train else test}/{name}.jpg" for name, image in images.items()]


# Validation is held out from training, so choosing by it would favour the bias.
_ADAM = {"optimizer": "adam", "lr": 1e-4, "weight_decay": 0, "batch_size": 256, "epochs": 90}

DATA_SET = DataSet(
    read,
    Attribute("action", "action", ACTIONS),
    (),
    metric="accuracy",
    preprocessing=Preprocessing(zoom=256 / 224),
    get_it="Clone https://github.com/alinlab/BAR.",
    sizes={"train": (326, 520, 163, 336, 317, 279), "test": (105, 159, 42, 132, 85, 131)},
    presets={
        "paper": _ADAM | {"model": "resnet18", "flip": True, "crop_area": 0.08, "select": "last"},
        "quick": {"select": "last"},
    },
)
