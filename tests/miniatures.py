"""Small copies of the published data sets in their documented layouts, made of coloured noise."""

import gzip
import hashlib
import json
import struct
from itertools import product

import numpy as np
from PIL import Image

from multiceleba.datasets import digits
from multiceleba.datasets.published.bar import ACTIONS
from multiceleba.datasets.published.imagenet9 import CLUSTER_FILE, SYNSETS


def picture(path, size=(24, 20)):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(path.name.encode()))
    Image.fromarray(rng.integers(256, size=(3, 3, 3), dtype=np.uint8)).resize(size).save(path)


def waterbirds(top):
    folder = top / "waterbird_complete95_forest2water2"
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for number, (split, y, place) in enumerate(product(range(3), range(2), [0, 0, 1]), 1):
        name = f"00{y}.Bird/Bird_{number}.jpg"
        picture(folder / name, (60, 40))
        lines.append(f"{number},{name},{y},{split},{place},/o/ocean/{number}.jpg")
    (folder / "metadata.csv").write_text("\n".join(lines))


def urbancars(top):
    splits = (
        "bg-0.95_co_occur_obj-0.95/train",
        "bg-0.5_co_occur_obj-0.5/val",
        "bg-0.5_co_occur_obj-0.5/test",
    )
    for split, (car, background, thing) in product(splits, product(["urban", "country"], repeat=3)):
        for name in ("000.jpg", "1000.jpg", "000_mask.png"):
            picture(top / "urbancars" / split / f"obj-{car}_bg-{background}_co_occur_obj-{thing}" / name)


def _release(folder, classes, size, places):
    """`places` has each folder, and how far its images' biases are from their classes."""
    for (index, (place, offsets)), target in product(enumerate(places.items()), range(classes)):
        for offset in offsets:
            name = f"{index}{offset}_{target}_{(target + offset) % classes}.png"
            picture(folder / place.format(target) / name, (size, size))
    (folder / "test" / ".DS_Store").touch()
    (folder / "test" / "._0_0_0.png").touch()


def bffhq(top):
    places = {"0.5pct/align/{}": [0, 2], "0.5pct/conflict/{}": [1], "valid": [0, 2], "test": [0, 1, 2, 3]}
    _release(top / "bffhq", 2, 16, places)


def colored_mnist(top):
    places = {"1pct/align/{}": [0], "1pct/conflict/{}": [1], "1pct/valid": [0], "test/{}": [0, 3]}
    _release(
        top / "cmnist", 10, 28, places | {"5pct/align/{}": [0], "5pct/conflict/{}": [1, 2], "5pct/valid": [0]}
    )


def corrupted_cifar10(top):
    places = {"1pct/align/{}": [0], "1pct/conflict/{}": [1], "1pct/valid/{}": [0, 1], "test/{}": [0, 3]}
    _release(top / "cifar10c", 10, 32, places)


def bar(top):
    listed = {f"{action}_{n}": {"cls": action, "train": n < 3} for action in ACTIONS for n in range(5)}
    for name, about in listed.items():
        picture(top / "BAR" / ("train" if about["train"] else "test") / f"{name}.jpg", (40, 60))
    (top / "BAR" / "metadata.json").write_text(json.dumps(listed))


def imagenet9(top):
    """The clusters are: all alike; the first image of each synset against the others; each synset's place."""
    folder, lines = top / "imagenet", ["path,category,cluster1,cluster2,cluster3"]
    for animal, synsets in (SYNSETS | {"tench": "n01440764"}).items():
        for (place, synset), n in product(enumerate(synsets.split()), range(3)):
            picture(folder / "train" / synset / f"{synset}_{n % 2}.JPEG")
            picture(folder / "val" / synset / f"val_{synset}{n}.JPEG")
            lines.append(f"{synset}/val_{synset}{n}.JPEG,{animal},0,{min(n, 1)},{place}")
    (folder / CLUSTER_FILE).write_text("\n".join(lines))


def mnist(monkeypatch):
    """The four downloads, for 2,000 and 1,000 random digits. Their hashes become the accepted ones."""
    rng, files = np.random.default_rng(0), {}
    for part, count in (("train", 2000), ("t10k", 1000)):
        grey = rng.integers(256, size=(count, 28, 28), dtype=np.uint8) * (rng.random((count, 28, 28)) < 0.2)
        files[f"{part}-images-idx3-ubyte"] = struct.pack(">4i", 2051, count, 28, 28) + grey.tobytes()
        files[f"{part}-labels-idx1-ubyte"] = struct.pack(">2i", 2049, count) + bytes(
            n % 10 for n in range(count)
        )
    packed = {name: gzip.compress(files[name], 1) for name in digits.FILES}
    for name, data in packed.items():
        hashes = (hashlib.sha256(content).hexdigest() for content in (data, files[name]))
        monkeypatch.setitem(digits.FILES, name, (len(data), *hashes))
    return {f"{name}.gz": data for name, data in packed.items()}
