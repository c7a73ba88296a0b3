"""A user's copy of CelebA: its layouts, its flaws, and what happens when it changes."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from multiceleba.benchmark.ids import read_listed
from multiceleba.datasets import building
from multiceleba.datasets.request import BuildRequest
from tests.mirror_server import QUOTA_PAGE

ATTRIBUTES, PARTITION, ZIP = "list_attr_celeba.txt", "list_eval_partition.txt", "img_align_celeba.zip"


def build(source, **options):
    return building.build(BuildRequest(source=source, name="tiny", guiding="0.6", **options), Path("home"))


@pytest.fixture(scope="module")
def clean(tiny_copy):
    return build(tiny_copy)


@pytest.fixture
def copy(tiny_copy, tmp_path):
    return shutil.copytree(tiny_copy, tmp_path / "data" / "celeba")


def edit(path, change):
    path.write_bytes("".join(change(path.read_bytes().decode().splitlines(keepends=True))).encode())


def unpack(copy, into):
    shutil.unpack_archive(copy / ZIP, copy / into)
    (copy / ZIP).unlink()


def as_csv(copy, separator=",", line_end="\r\n"):
    attributes, partition = ((copy / name).read_text().splitlines() for name in (ATTRIBUTES, PARTITION))
    tables = {
        ATTRIBUTES: [f"image_id {attributes[1]}", *attributes[2:]],
        PARTITION: ["image_id partition", *partition],
    }
    for name, lines in tables.items():
        (copy / name).unlink()
        (copy / name).with_suffix(".csv").write_bytes(
            line_end.join(separator.join(r.split()) for r in lines).encode()
        )
    (copy / "identity_CelebA.txt").unlink()


def drive(copy):
    for folder, names in {
        "anno": [ATTRIBUTES, "identity_CelebA.txt"],
        "Eval": [PARTITION],
        "Img": [ZIP],
    }.items():
        (copy / folder).mkdir()
        for name in names:
            (copy / name).rename(copy / folder / name)
    (copy / "Img" / "img_celeba.7z").mkdir()


def kaggle(copy):
    as_csv(copy)
    unpack(copy, "img_align_celeba")


def kagglehub(copy):
    kaggle(copy)
    deep = copy.parent / "kagglehub" / "datasets" / "jessicali9530" / "celeba-dataset" / "versions"
    deep.mkdir(parents=True)
    copy.rename(deep / "2")
    return copy.parent / "kagglehub"


def kaggle_zip(copy):
    kaggle(copy)
    shutil.make_archive(copy.parent / "download (1)", "zip", copy)
    shutil.rmtree(copy)
    return copy.parent / "download (1).zip"


def zipped_on_windows(copy):
    with (
        zipfile.ZipFile(kaggle_zip(copy)) as source,
        zipfile.ZipFile(copy.parent / "windows.zip", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name.replace("/", "\\"), source.read(name))
    return copy.parent / "windows.zip"


def half_unpacked(copy):
    with zipfile.ZipFile(copy / ZIP) as archive:
        archive.extractall(copy, archive.namelist()[:50])


def unpacked_beside_a_broken_zip(copy):
    unpack(copy, ".")
    (copy / ZIP).write_bytes(QUOTA_PAGE)
    (copy / "identity_CelebA.txt").unlink()


def beside_another_copy(copy):
    """The other has more images, and they are not this copy's."""
    (copy.parent / "other").mkdir()
    with zipfile.ZipFile(copy.parent / "other" / ZIP, "w") as archive:
        for number in range(1, 400):
            archive.writestr(f"img_align_celeba/{number:06d}.jpg", b"")
    return copy.parent


def read_only(copy):
    for path in [*copy.iterdir(), copy]:
        path.chmod(0o555)


LAYOUTS = {
    "torchvision": lambda copy: unpack(copy, "."),
    "the folder above": lambda copy: copy.parent,
    "the zip itself": lambda copy: copy / ZIP,
    "the image folder itself": lambda copy: unpack(copy, ".") or copy / "img_align_celeba",
    "drive": drive,
    "drive's zip itself": lambda copy: drive(copy) or copy / "Img" / ZIP,
    "kaggle": kaggle,
    "kagglehub": kagglehub,
    "kaggle zip": kaggle_zip,
    "the folder of kaggle's zip": lambda copy: kaggle_zip(copy).rename(copy.parent / "archive.zip").parent,
    "a tar": lambda copy: (
        unpack(copy, ".") or Path(shutil.make_archive(copy, "gztar", copy.parent, "celeba"))
    ),
    "images in a tar": lambda copy: (
        unpack(copy, "x")
        or (shutil.make_archive(copy / "img_align_celeba", "tar", copy / "x") and shutil.rmtree(copy / "x"))
    ),
    "drive's Anno itself": lambda copy: drive(copy) or copy / "anno",
    "zipped on Windows": zipped_on_windows,
    "csv with semicolons and LF": lambda copy: as_csv(copy, ";", "\n"),
    "half unpacked": half_unpacked,
    "unpacked beside a broken zip": unpacked_beside_a_broken_zip,
    "beside another copy": beside_another_copy,
    "read only": read_only,
    "no count line": lambda copy: edit(copy / ATTRIBUTES, lambda lines: lines[1:]),
    "LF": lambda copy: edit(copy / ATTRIBUTES, lambda lines: [line.rstrip() + "\n" for line in lines]),
    "another order": lambda copy: edit(copy / ATTRIBUTES, lambda lines: lines[:2] + lines[:1:-1]),
    "0 for -1": lambda copy: edit(
        copy / ATTRIBUTES, lambda lines: [line.replace("-1", "0") for line in lines]
    ),
    "title and empty rows": lambda copy: edit(copy / PARTITION, lambda lines: ["Splits\n\n", *lines, "\n\n"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_benchmark(copy, clean, layout):
    source = LAYOUTS[layout](copy) or copy
    before = sorted(copy.parent.rglob("*"))
    built = build(source)
    assert built.record.fingerprint == clean.record.fingerprint
    assert built.split("test").images.encoded(7) == clean.split("test").images.encoded(7)
    assert sorted(copy.parent.rglob("*")) == before


FLAWS = {
    "is a web page": lambda copy: (copy / ATTRIBUTES).write_bytes(QUOTA_PAGE),
    "it is a web page": lambda copy: (copy / ZIP).write_bytes(QUOTA_PAGE),
    "it is cut short": lambda copy: (copy / ZIP).write_bytes((copy / ZIP).read_bytes()[:9000]),
    "Found no list_eval_partition": lambda copy: (copy / PARTITION).unlink(),
    "Found no img_align_celeba": lambda copy: (copy / ZIP).unlink(),
    "differ by 10 images, such as 000291.jpg": lambda copy: edit(copy / PARTITION, lambda lines: lines[:-10]),
    "wrong values: for 000300.jpg": lambda copy: edit(
        copy / ATTRIBUTES, lambda lines: [*lines[:-1], lines[-1][:30]]
    ),
    "lists 000001.jpg more than once": lambda copy: edit(copy / PARTITION, lambda lines: [*lines, lines[0]]),
    "7 in place of 0, 1 or 2": lambda copy: edit(
        copy / PARTITION, lambda lines: ["000001.jpg 7\n", *lines[1:]]
    ),
}


@pytest.mark.parametrize("message", FLAWS)
def test_a_flawed_copy_is_refused_with_its_cause(copy, message):
    FLAWS[message](copy)
    with pytest.raises(UserError, match=message):
        build(copy)


def test_a_zip_that_python_cannot_inflate_is_to_be_unpacked(copy):
    with zipfile.ZipFile(kaggle_zip(copy), "a") as archive:
        for member in archive.infolist():
            member.compress_type = 9  # Deflate64, as Windows uses for large files
        archive.writestr("readme", "")
    with pytest.raises(UserError, match="unusual compression"):
        build(Path(archive.filename))


def test_missing_images_are_counted_unless_partial(copy, clean):
    unpack(copy, ".")
    for name in ("000298.jpg", "000299.jpg"):
        (copy / "img_align_celeba" / name).unlink()
    with pytest.raises(UserError, match=r"lacks 2 of .* 000298.jpg.*--partial"):
        build(copy)
    partial = build(copy, partial=True)
    assert (len(partial.split("test")), partial.record.title) == (68, "tiny (partial, synthetic)")
    assert partial.record.fingerprint != clean.record.fingerprint


def test_a_moved_copy_says_how_to_point_at_it_again(copy, cli):
    command = ("build", "--name", "tiny", "--guiding", "0.6", "--source")
    cli(*command, copy)
    moved = copy.rename(copy.with_name("moved"))
    data = MultiCelebA(benchmark="tiny", split="test")
    assert data.evaluate(np.zeros(len(data)))["unbiased"] == 50
    with pytest.raises(UserError, match=r"no longer in .*--source"):
        data[0]
    cli(*command, moved)
    assert MultiCelebA(benchmark="tiny")[0][0].size == (178, 218)


def test_a_zip_that_changed_after_the_build_gives_no_wrong_image(copy, tiny_copy):
    built = build(copy)
    with zipfile.ZipFile(tiny_copy / ZIP) as old, zipfile.ZipFile(copy / ZIP, "w") as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    with pytest.raises(UserError, match="has changed since the build"):
        built.split("train").images[0]


def test_a_damaged_or_resized_image_is_named(copy):
    unpack(copy, ".")
    folder, small = copy / "img_align_celeba", io.BytesIO()
    Image.new("RGB", (64, 64)).save(small, "JPEG")
    (folder / "000231.jpg").write_bytes(small.getvalue())
    (folder / "000232.jpg").write_bytes((folder / "000232.jpg").read_bytes()[:1500])
    images = build(copy).split("test").images
    with pytest.raises(UserError, match=r"000231.jpg .* is \(64, 64\) pixels"):
        images[0]
    with pytest.raises(UserError, match=r"000232.jpg .* cannot be decoded"):
        images[1]


def test_kaggles_form_of_the_real_labels_is_official(real_celeba, official_root, copy):
    for name in (ATTRIBUTES, PARTITION):
        shutil.copyfile(real_celeba / name, copy / name)
    as_csv(copy)
    record = building.build(BuildRequest(source=copy, labels_only=True), copy).record
    assert (record.name, record.fingerprint) == (
        "multiceleba",
        store.load(root=official_root).record.fingerprint,
    )


def test_one_edited_label_loses_the_official_name(real_celeba, copy):
    for path in real_celeba.glob("*.txt"):
        shutil.copyfile(path, copy / path.name)
    edit(copy / ATTRIBUTES, lambda lines: [*lines[:-1], lines[-1].replace("-1", " 1", 1)])
    with pytest.raises(UserError, match="not CelebA's official"):
        building.build(BuildRequest(source=copy, labels_only=True), copy)


def test_a_labels_only_build_does_not_lose_the_images(tiny_copy, cli):
    command = ("build", "--name", "tiny", "--guiding", "0.6", "--source", tiny_copy)
    cli(*command)
    image = MultiCelebA(benchmark="tiny")[3][0]
    cli(*command, "--labels-only")
    assert MultiCelebA(benchmark="tiny")[3][0] == image


def test_lists_of_ids(tmp_path):
    path, ids = tmp_path / "ids.csv", pd.Series([f"{number:06d}.jpg" for number in range(20)])
    for text in (
        "000007.jpg\n12\n",
        "id,filename\n0,000012.jpg\n1,000007.jpg\n",
        "Path\nimg/000007.jpg\n\nimg/000012.jpg",
    ):
        path.write_text(text)
        assert ids[read_listed(path, ids)].tolist() == ["000007.jpg", "000012.jpg"]
    for text in ("7,12,13", "000007.jpg 000008.jpg\n000012.jpg 000013.jpg"):
        path.write_text(text)
        with pytest.raises(UserError, match="several ids on a line"):
            read_listed(path, ids)
