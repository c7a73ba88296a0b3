"""Blond hair, biased by gender, on all of CelebA (Sagawa et al., 2020). Downloaded."""

from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba.benchmark.record import Attribute, Preprocessing, Provenance
from multiceleba.datasets.celeba.contents import contents_of
from multiceleba.datasets.celeba.copies import IMAGE_SIZE, find_copy
from multiceleba.datasets.celeba.labels import NAMED_BIASES, read_labels
from multiceleba.datasets.data_set import Contents, DataSet
from multiceleba.datasets.request import BuildRequest

BLOND = Attribute("Blond_Hair", "Blond_Hair", ("not blond", "blond"), numbers=(-1, 1))
GENDER = NAMED_BIASES[0]  # Women guide class 1 here too.


def read(request: BuildRequest, root: Path) -> Contents:
    copy = find_copy(request, root)
    labels = read_labels(copy)
    if not (labels.official or labels.synthetic):
        raise UserError(
            f"The labels in {labels.origin} are not CelebA's official ones. Use an unedited copy."
        )
    table = labels.table.rename(columns={"Blond_Hair": "target", "Male": GENDER.column})
    table = table.filter(["image_id", "split", "target", GENDER.column, "person"])
    provenance = Provenance(str(copy.path), is_celeba=labels.official)
    record = {"name": "celeba", "synthetic": not labels.official, "provenance": provenance}
    return contents_of(copy, table, record, request)


_SGD = {"optimizer": "sgd", "lr": 1e-4, "weight_decay": 1e-4, "batch_size": 128, "epochs": 50}
_MOO = {"optimizer": "adam", "lr": 2e-3, "weight_decay": 1e-5, "steps": 20 * 301, "eval_every": 301}

DATA_SET = DataSet(
    read,
    BLOND,
    (GENDER,),
    metric="worst",
    preprocessing=Preprocessing(crop=178),
    image_size=IMAGE_SIZE,
    backbone=("resnet50", "ImageNet"),
    presets={
        "paper": _SGD | {"model": "resnet50"},
        "paper moo": _MOO | {"weight_lr": 1e-4, "update_period": 1},
        "paper groupdro": {"lr": 1e-5, "weight_decay": 0.1},
        "paper jtt": {"lr": 1e-5, "weight_decay": 0.1, "first_epochs": 1, "repeats": 50},
        "paper lisa": {"mixing": "cutmix"},
    },
)
