"""Blond hair, biased by gender, on all of CelebA (Sagawa et al., 2020). Downloaded."""

from pathlib import Path

from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.datasets import celeba, celeba_files
from multiceleba.datasets.data_set import Contents, DataSet
from multiceleba.datasets.recipe import Recipe
from multiceleba.errors import UserError

BLOND = Attribute("Blond_Hair", "Blond_Hair", ("not blond", "blond"), numbers=(-1, 1))
GENDER = celeba.NAMED_BIASES[0]  # Women guide class 1 here too.


def read(recipe: Recipe, root: Path) -> Contents:
    copy = celeba.find_copy(recipe, root)
    labels = celeba_files.read_labels(copy)
    if not (labels.official or labels.synthetic):
        raise UserError(f"The labels in {copy.path} are not CelebA's official ones. Use an unedited copy.")
    table = labels.table.rename(columns={"Blond_Hair": "target", "Male": GENDER.column})
    return Contents(
        table.filter(["image_id", "split", "target", GENDER.column, "person"]),
        lambda: celeba.find_images(copy),
        {
            "synthetic": not labels.official,
            "recipe": {"source": str(copy.path), "official_labels": labels.official},
        },
    )


_SGD = {"optimizer": "sgd", "lr": 1e-4, "weight_decay": 1e-4, "batch_size": 128, "epochs": 50}
_MOO = {"optimizer": "adam", "lr": 2e-3, "weight_decay": 1e-5, "steps": 20 * 301, "eval_every": 301}

DATA_SET = DataSet(
    read,
    BLOND,
    (GENDER,),
    metric="worst",
    preprocessing=Preprocessing(crop=178),
    image_size=celeba_files.IMAGE_SIZE,
    presets={
        "paper": _SGD | {"model": "resnet50"},
        "paper moo": _MOO | {"weight_lr": 1e-4, "update_period": 1},
        "paper groupdro": {"lr": 1e-5, "weight_decay": 0.1},
        "paper jtt": {"lr": 1e-5, "weight_decay": 0.1, "first_epochs": 1, "repeats": 50},
        "paper lisa": {"mixing": "cutmix"},
    },
)
