"""Age of faces, biased by gender (Kim et al., 2021). From your copy."""

from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.datasets import disent_release
from multiceleba.datasets.data_set import Contents, DataSet, numbered
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.tree import Tree

# Young women and old men are the guiding groups. Which of them is 0 is not confirmed.
GENDER = numbered("gender", ("gender 0", "gender 1"))


def read(request: BuildRequest, root: Path) -> Contents:
    assert request.source
    share = disent_release.share_folder(request)
    tree = Tree.open(request.source, root).find("valid", "test", called="bffhq", fits=_training_folders)
    if share not in (folders := _training_folders(tree)):
        others = (f"{value} for {name}" for value, name in disent_release.SHARES.items() if name in folders)
        raise UserError(f"{tree} has no folder {share}. Pass --guiding {', or '.join(others)}.")
    return disent_release.read_folders(tree, GENDER, train=folders[share], val="valid")


def _training_folders(tree: Tree) -> dict[str, str]:
    """By their names in the release. DebiAN's users rename one."""
    shares = {"train": "0.5pct"} | {name: name for name in disent_release.SHARES.values()}
    return {share: name for name, share in shares.items() if tree.below(name).child("align")}


# Every validation image is guiding, so choosing by it would favour the bias.
_NETWORK = {"model": "resnet18", "pretrained": False, "flip": True, "shift": 4, "select": "last"}

DATA_SET = DataSet(
    read,
    Attribute("age", "age", ("age 0", "age 1")),
    (GENDER,),
    metric="C",
    preprocessing=Preprocessing(mean=disent_release.CIFAR_MEAN, std=disent_release.CIFAR_STD),
    get_it=disent_release.GET_IT,
    guiding=(0.995,),
    backbone=("resnet18", "none"),
    presets={
        "paper": _NETWORK
        | {"optimizer": "adam", "lr": 1e-4, "weight_decay": 0, "batch_size": 64, "epochs": 200},
        "paper moo": {"lr": 2e-3, "weight_decay": 1e-4, "weight_lr": 5e-4, "update_period": 1},
        "paper cdvg": {"lr": 1e-3, "schedule": "cosine", "translator_size": 128, "critic_layers": 4},
        "quick": _NETWORK,
    },
)
