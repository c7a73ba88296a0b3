"""A made-up copy of CelebA: cartoon faces, in the official files' form. It shows no real person."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from multiceleba.benchmark.splits import TRAIN
from multiceleba.datasets.celeba.copies import IMAGE_FOLDER, IMAGE_SIZE
from multiceleba.datasets.celeba.labels import ATTRIBUTES, NAMED_BIASES, SYNTHETIC_MARK, TARGET
from multiceleba.datasets.celeba.pictures import image_name

_PHOTOS_PER_PERSON = 4


def draw_labels(sizes: tuple[int, int, int], guiding: float, rng: np.random.Generator) -> pd.DataFrame:
    """In training, gender and age go with the target with the share `guiding`. All else is independent."""
    count = sum(sizes)
    rates = [0.5 if name == TARGET.name else 0.4 for name in ATTRIBUTES]
    labels = pd.DataFrame((rng.random((count, len(rates))) < rates).astype(int), columns=list(ATTRIBUTES))
    labels["split"] = np.repeat([0, 1, 2], sizes)
    for bias in NAMED_BIASES[:2]:
        guides = rng.random(count) < np.where(labels["split"] == TRAIN, guiding, 0.5)
        values = np.array(bias.guiding)[labels[TARGET.name]]
        labels[bias.original_name] = np.where(guides, values, 1 - values)
    return labels


def draw_face(labels: dict[str, int], rng: np.random.Generator) -> Image.Image:
    """Five attributes show. The cheeks' height, the target, is harder to see than the hair."""
    image = Image.new("RGB", IMAGE_SIZE, tuple(rng.integers(205, 245, size=3).tolist()))
    pen = ImageDraw.Draw(image)
    left, top = rng.normal((89, 109), 1.5)

    def box(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
        return left + x - width, top + y - height, left + x + width, top + y + height

    grey = int(np.clip(rng.normal(50 if labels["Young"] else 140, 25), 0, 255))
    length = rng.normal(52 if labels["Male"] else 84, 9)
    skin = tuple((np.array([235, 195, 160]) * rng.uniform(0.75, 1.05)).astype(int).tolist())
    pen.ellipse(box(0, length - 86, 66, length), fill=(grey, grey, grey))
    pen.ellipse(box(0, 8, 54, 68), fill=skin)
    cheek_height = rng.normal(14 if labels[TARGET.name] else 28, 6)
    for side in (-1, 1):
        pen.ellipse(box(22 * side, -16, 6, 5), fill=(30, 30, 40))
        pen.ellipse(box(31 * side, cheek_height, 11, 9), fill=(210, 80, 80))
    lips = (110, 30, 40)
    if labels["Smiling"]:
        pen.arc(box(0, 42, 20, 14), 20, 160, fill=lips, width=3)
    else:
        pen.line(box(0, 54, 16, 0), fill=lips, width=3)
    if labels["Mouth_Slightly_Open"]:
        pen.ellipse(box(0, 55, 9, 6), fill=lips)
    return image


def encode(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG")
    return buffer.getvalue()


def write_lists(folder: Path, labels: pd.DataFrame) -> Path:
    """Write labels from `draw_labels` as CelebA's authors ship theirs."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SYNTHETIC_MARK).write_text("These images and labels are made up. They are not CelebA.\n")
    names = [image_name(number + 1) for number in range(len(labels))]
    lists = {
        "list_attr_celeba.txt": (
            f"{len(names)}\r\n{' '.join(ATTRIBUTES)}\r\n",
            2 * labels[list(ATTRIBUTES)] - 1,
        ),
        "list_eval_partition.txt": ("", labels[["split"]]),
        "identity_CelebA.txt": ("", pd.DataFrame(np.arange(len(names)) // _PHOTOS_PER_PERSON)),
    }
    for name, (header, values) in lists.items():
        rows = values.set_axis(names).to_csv(sep=" ", header=False, lineterminator="\r\n")
        (folder / name).write_bytes((header + rows).encode())
    return folder


def write_copy(folder: Path, labels: pd.DataFrame, images: Iterable[bytes]) -> Path:
    """The lists, and a zip with a JPEG for each row."""
    with zipfile.ZipFile(write_lists(folder, labels) / f"{IMAGE_FOLDER}.zip", "w") as archive:
        for number, data in enumerate(images, 1):
            archive.writestr(zipfile.ZipInfo(f"{IMAGE_FOLDER}/{image_name(number)}"), data)
    return folder


def make_copy(folder: Path, sizes: tuple[int, int, int], guiding: float, seed: int = 0) -> Path:
    rng = np.random.default_rng(seed)
    labels = draw_labels(sizes, guiding, rng)
    rows = (dict(zip(labels.columns, row, strict=True)) for row in labels.to_numpy().tolist())
    return write_copy(folder, labels, (encode(draw_face(row, rng)) for row in rows))
