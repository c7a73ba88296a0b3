"""Nine animal classes, biased by texture, without bias labels (Bahng et al., 2020). From your ImageNet."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.benchmark.splits import TEST, TRAIN
from multiceleba.datasets.data_set import CDVG_SETTINGS, Contents, DataSet
from multiceleba.datasets.request import BuildRequest
from multiceleba.sources.images import PATH_COLUMN, FoundImages
from multiceleba.sources.tree import Tree

SYNSETS = {
    "dog": "n02085620 n02099601 n02106550 n02106662 n02110958",
    "cat": "n02123045 n02123159 n02123394 n02123597 n02124075",
    "frog": "n01641577 n01644373 n01644900",
    "turtle": "n01664065 n01665541 n01667114 n01667778 n01669191",
    "bird": "n01819313 n01820546 n01833805 n01843383 n01847000",
    "monkey": "n02486410 n02487347 n02488291 n02488702 n02492035",
    "fish": "n02607072 n02640242 n02641379 n02643566 n02655020",
    "crab": "n01978287 n01978455 n01980166 n01981276",
    "insect": "n02174001 n02177972 n02190166 n02206856 n02219486",
}
CLUSTER_FILE = "9class_imagenet_val.csv"
_KAGGLES_CLASSES = "LOC_val_solution.csv"
_KAGGLES_DEPTH = 3  # It lies beside ILSVRC/Data/CLS-LOC/.
_CLASSES = {synset: target for target, synsets in enumerate(SYNSETS.values()) for synset in synsets.split()}
_ENDINGS = (".jpeg", ".jpg")
_CLUSTERINGS = ("cluster1", "cluster2", "cluster3")


def read(request: BuildRequest, root: Path) -> Contents:
    """ImageNet's validation images are the test split."""
    assert request.source
    top = Tree.open(request.source, root)
    tree = top.find("train", "val", called="imagenet", fits=_has_every_synset)
    is_flat = _CLASSES.keys().isdisjoint(tree.below("val").folders())
    moved = _flat_val(tree, top) if is_flat else {}
    ids = {TRAIN: _sorted_files(tree, "train"), TEST: list(moved) if is_flat else _sorted_files(tree, "val")}
    rows = [(i, split, _CLASSES[i.split("/")[1].lower()]) for split in ids for i in ids[split]]
    table = pd.DataFrame(sorted(rows), columns=["image_id", "split", "target"])

    def find_images() -> FoundImages:
        found = tree.images([moved.get(image_id, image_id) for image_id in table["image_id"]])
        index = found.index.assign(**{PATH_COLUMN: found.index.index}) if moved else found.index
        return replace(found, index=index.rename(index={path: image_id for image_id, path in moved.items()}))

    if not tree.child(CLUSTER_FILE):
        return Contents(table, find_images)
    return Contents(table.join(_clusters(table, tree)), find_images, {"clusterings": _CLUSTERINGS})


def _has_every_synset(tree: Tree) -> bool:
    return _CLASSES.keys() <= tree.below("train").children.keys()


def _sorted_files(tree: Tree, folder: str) -> list[str]:
    return [path for synset in _CLASSES for path in tree.files(f"{folder}/{synset}", *_ENDINGS)]


def _flat_val(tree: Tree, top: Tree) -> dict[str, str]:
    """Each file's path by the id that it has in a sorted copy, so that the two share a leaderboard."""
    above = map(Tree, tree.path.parents[:_KAGGLES_DEPTH])
    if tree.child(CLUSTER_FILE):
        listed = [path.rpartition("/")[::2] for path in tree.table(CLUSTER_FILE, "path")["path"]]
    elif holders := [up for up in (tree, top, *above) if up.child(_KAGGLES_CLASSES)]:
        boxes = holders[0].table(_KAGGLES_CLASSES, "ImageId", "PredictionString").to_numpy()
        listed = [(box.partition(" ")[0], f"{name}.JPEG") for name, box in boxes]
    else:
        listed = []
    folder = tree.child("val")
    paths = {f"{folder}/{synset}/{name}": f"{folder}/{name}" for synset, name in listed if synset in _CLASSES}
    if not paths:
        raise UserError(
            f"The images in {tree.below('val')} are not sorted into a folder for each class, and no list "
            f"gives their classes. Put {CLUSTER_FILE} from https://github.com/clovaai/rebias, or Kaggle's "
            f"{_KAGGLES_CLASSES}, beside train/ and val/."
        )
    return paths


def _clusters(table: pd.DataFrame, tree: Tree) -> pd.DataFrame:
    listed = tree.table(CLUSTER_FILE, "path", *_CLUSTERINGS).drop_duplicates().set_index("path")
    paths = table["image_id"][table["split"] == TEST].str.partition("/")[2]
    clusters = listed[~listed.index.duplicated(keep=False)].reindex(paths).set_axis(paths.index)
    clusters = clusters.apply(pd.to_numeric, errors="coerce")
    if len(unlisted := paths[~clusters.isin(range(9)).all(axis=1)]):
        raise UserError(
            f"{CLUSTER_FILE} in {tree} does not give {unlisted.iloc[0]} three clusters from 0 to 8."
        )
    return clusters.astype(int).reindex(table.index, fill_value=-1)


_NETWORK = {"model": "resnet18", "pretrained": False, "select": "last"}  # ImageNet's weights have seen it.

DATA_SET = DataSet(
    read,
    Attribute("animal", "animal", tuple(SYNSETS)),
    (),
    metric="accuracy",
    preprocessing=Preprocessing(zoom=256 / 224),
    get_it="It needs ImageNet-1k's train/<wnid>/ and val/ folders, from https://image-net.org.",
    sizes={"test": (250, 250, 150, 250, 250, 250, 250, 200, 250)},
    backbone=("resnet18", "none"),
    presets={
        "paper": _NETWORK
        | CDVG_SETTINGS
        | {"batch_size": 128, "epochs": 120, "flip": True, "crop_area": 0.08},
        "paper cdvg": {"critic_layers": 4},
        "quick": _NETWORK,
        "features": _NETWORK,
    },
)
