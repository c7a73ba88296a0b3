"""Published data sets as other people have repackaged them."""

import io
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from multiceleba import UserError
from multiceleba.benchmark import store
from multiceleba.datasets import building
from multiceleba.datasets.celeba.copies import Copy
from multiceleba.datasets.celeba.labels import ATTRIBUTES, read_labels
from multiceleba.datasets.published.imagenet9 import CLUSTER_FILE
from multiceleba.datasets.request import BuildRequest
from tests import miniatures
from tests.datasets.test_celeba_copies import ZIP, build


@pytest.fixture(scope="module")
def clean(tiny_copy):
    return build(tiny_copy)


def images_of(copy, most=None):
    with zipfile.ZipFile(copy / ZIP) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".jpg"))
        return {Path(name).name: archive.read(name) for name in names[:most]}


def saved_again(images, ending, **options):
    def again(data):
        Image.open(io.BytesIO(data)).save(
            buffer := io.BytesIO(), Image.registered_extensions()[ending], **options
        )
        return buffer.getvalue()

    return {name.replace(".jpg", ending): again(data) for name, data in images.items()}


def write(folder, images):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, data in images.items():
        Path(folder, name).write_bytes(data)


def lists_of(copy, folder="c"):
    write(folder, {path.name: path.read_bytes() for path in copy.glob("*.txt")})


@pytest.mark.parametrize(
    ("lists", "images", "source"),
    [("c", "c/faces", "c"), ("c", "c/faces", "c/faces"), ("c", "c", "c"), ("c/labels", "c/data/all", "c")],
)
def test_images_are_found_under_any_name(tiny_copy, clean, lists, images, source):
    lists_of(tiny_copy, lists)
    write(images, images_of(tiny_copy))
    assert build(Path(source)).record.fingerprint == clean.record.fingerprint


def test_a_zip_of_any_name_is_found_and_what_will_not_do_is_named(tiny_copy, clean):
    lists_of(tiny_copy)
    write("c/Img/img_celeba", {"000001.jpg": b""})
    write("c/Img/img_align_celeba_png.7z", {"img_align_celeba_png.7z.001": b""})
    with pytest.raises(UserError, match=r"img_celeba will not do.*7z archive must be unpacked"):
        build(Path("c"))
    shutil.copyfile(tiny_copy / ZIP, "c/faces.zip")
    assert build(Path("c")).record.fingerprint == clean.record.fingerprint


def test_pngs_are_used_and_are_another_benchmark(tiny_copy, clean):
    lists_of(tiny_copy)
    write("c/img_align_celeba_png", saved_again(images_of(tiny_copy), ".png", compress_level=1))
    built = build(Path("c"))
    assert built.record.fingerprint != clean.record.fingerprint
    assert built.split("test").images[7] == clean.split("test").images[7]


def test_only_the_original_jpegs_get_the_official_name(real_celeba, tiny_copy):
    originals = images_of(real_celeba, most=4)
    copies = {
        "faces": (originals, "multiceleba"),
        "one damaged": (originals | {"999999.jpg": b""}, "multiceleba"),
        "png": (saved_again(originals, ".png"), "multiceleba-png"),
        "the same header": (saved_again(originals, ".jpg"), "multiceleba-reencoded"),
        "no known file": (
            saved_again(dict([*originals.items()][1:]), ".jpg", quality=95),
            "multiceleba-reencoded",
        ),
    }
    for folder, (images, name) in copies.items():
        lists_of(tiny_copy, folder)
        write(f"{folder}/images", images)
        pictures = Copy(Path(folder), Path("home")).pictures
        assert (pictures.name_for("multiceleba", None), pictures.name_for("multiceleba", "x")) == (
            name,
            "multiceleba",
        )
    with pytest.raises(UserError, match=r"not CelebA's original JPEGs.*cannot be multiceleba"):
        pictures.name_for("multiceleba", "multiceleba")


@pytest.fixture
def hub_rows(tiny_copy):
    """Shuffled, as the Hub's copies are."""
    table, images = read_labels(Copy(tiny_copy, Path("home"))).table, images_of(tiny_copy)
    cells = [{"bytes": images[name], "path": name} for name in table["image_id"]]
    rows = table[list(ATTRIBUTES)].astype(bool).assign(image=cells, celeb_id=table["person"])
    return rows.sample(frac=1, random_state=0), table["split"]


def write_shards(rows, splits):
    Path("c/data").mkdir(parents=True, exist_ok=True)
    for split, part in rows.groupby(splits):
        part.to_parquet(f"c/data/{['train', 'valid', 'test'][split]}-00000-of-00001.parquet", index=False)


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_parquet_copy_gives_the_same_benchmark(tiny_copy, clean, hub_rows, has_labels):
    rows, splits = hub_rows
    write_shards(rows if has_labels else rows[["image"]], splits)
    if not has_labels:
        with pytest.raises(UserError, match=r"Parquet files .* Put list_attr_celeba.txt"):
            build(Path("c"))
        lists_of(tiny_copy)
    built = build(Path("c"))
    assert built.record.fingerprint == clean.record.fingerprint
    assert built.table["person"].equals(clean.table["person"])
    assert built.split("test").images.encoded(7) == clean.split("test").images.encoded(7)


def test_a_parquet_copy_that_will_not_do_says_why(hub_rows):
    rows, splits = hub_rows
    flawed = {
        "lack CelebA's file names": rows.assign(image=[cell | {"path": None} for cell in rows["image"]]),
        "000001.jpg more than once": rows.assign(image=[{"bytes": b"", "path": "000001.jpg"}] * len(rows)),
        "without images": rows.drop(columns="image"),
    }
    for message, table in flawed.items():
        write_shards(table, splits)
        with pytest.raises(UserError, match=message):
            build(Path("c"))
    Path("c/data/test-00000-of-00001.parquet").write_bytes(b"PAR1")
    with pytest.raises(UserError, match=r"test-00000.* is not a whole Parquet file"):
        build(Path("c"))


@pytest.mark.parametrize("is_kaggles", [False, True])
def test_a_flat_val_gives_the_same_imagenet9(is_kaggles):
    def built():
        return building.build(BuildRequest("imagenet9", source=folder), Path("home"))

    miniatures.imagenet9(Path("ILSVRC/Data"))
    folder = Path("ILSVRC/Data/imagenet")
    wanted = built()
    image, files = wanted.split("test").images[5], sorted(folder.glob("val/*/*"))
    for file in files:
        file.rename(folder / "val" / file.name)
    for synset in {file.parent for file in files}:
        synset.rmdir()
    if is_kaggles:
        (folder / CLUSTER_FILE).unlink()
        with pytest.raises(UserError, match=r"not sorted .*LOC_val_solution"):
            built()
        boxes = {
            "ImageId": [f.stem for f in files],
            "PredictionString": [f"{f.parent.name} 1 2 3 4" for f in files],
        }
        pd.DataFrame(boxes).to_csv("LOC_val_solution.csv", index=False)
    flat = built()
    assert (flat.record.fingerprint, flat.split("test").images[5]) == (wanted.record.fingerprint, image)


def test_bffhqs_other_shares(cli, cli_error):
    miniatures.bffhq(Path())
    Path("bffhq/0.5pct").rename("bffhq/5pct")
    command = ("build", "--benchmark", "bffhq", "--source", ".")
    assert "no folder 0.5pct. Pass --guiding 0.95 for 5pct" in cli_error(*command)
    cli(*command, "--guiding", "0.95")
    assert {image_id.split("/")[0] for image_id in store.load("bffhq-0.95").split("train").ids} == {"5pct"}
