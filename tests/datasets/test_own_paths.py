"""A row gets its own image, or none."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from multiceleba import MultiCelebA, UserError
from multiceleba.datasets.own.matching import match

LAYOUTS = {  # how the table spells image n, where its file lies, and the options
    "another machine's": ("/cluster/me/x/{n}.png", "pets/{n}.png", "--source pets"),
    "the same, beside the table": ("/cluster/me/pets/{odd}/{n}.png", "pets/{odd}/{n}.png", ""),
    "Windows": ("D:\\data\\Pets\\{n}.PNG", "pets/{n}.png", ""),
    "a bucket": ("s3://bucket/pets/{n}.png", "pets/{n}.png", "--source pets"),
    "here, without an ending": ("{here}/pets/{n}", "pets/{n}.png", ""),
    "moved, and still there": ("{here}/{n:03d}.png", "../moved/{n:03d}.png", "--source ../moved"),
    "leading up": ("../pets/{n:03d}.png", "pets/{n:03d}.png", "--source namesakes"),
    "CheXpert": ("CheXpert-v1.0-small/train/patient{n}/view1.png", "train/patient{n}/view1.png", ""),
    "NIH": ("{n:08d}_000.png", "images_00{odd}/images/{n:08d}_000.png", ""),
    "HAM10000": ("ISIC_{n:07d}", "HAM10000_images_part_{odd}/ISIC_{n:07d}.png", ""),
    "converted scans": ("files/p{n}/1.2.840.dcm", "png/files/p{n}/1.2.840.png", ""),
    "lost zeros": ("{n}.0", "pets/{n:06d}.png", "--source pets"),
    "a zip": ("/cluster/me/{n}.jpg", "pets/wrapper/{n}.png", "--source pets.zip"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_row_gets_its_own_image(rows, own, layout, monkeypatch):
    written, lying, options = LAYOUTS[layout]
    contents = [Path(path).read_bytes() for path in rows["path"]]
    Path("work").mkdir()
    monkeypatch.chdir("work")
    for n, content in enumerate(contents):
        (file := Path(lying.format(n=n, odd=n % 2))).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        if decoys := {"moved, and still there": ".", "leading up": "namesakes"}.get(layout):
            Path(decoys).mkdir(exist_ok=True)
            Path(decoys, file.name).write_bytes(contents[n - 1])
    if "zip" in layout:
        shutil.make_archive("pets", "zip", "pets")
    Path("loop").symlink_to(Path.cwd())
    rows["path"] = [written.format(n=n, odd=n % 2, here=Path.cwd()) for n in rows.index]
    built = own(rows, *options.split())
    test = built.split("test")
    assert [test.images.encoded(row) for row in range(40)] == contents[80:]
    predicted = rows[80:].assign(prediction=rows["target"])
    data = MultiCelebA(benchmark="t", split="test")
    assert data.evaluate(predicted)["worst"] == 100
    assert "zip" in layout or [Path(file).read_bytes() for file in data.metadata["file"]] == contents[80:]
    assert ("person" in built.table) == (layout == "CheXpert")
    Path("far/empty").mkdir(parents=True)
    elsewhere = own(rows, "--labels-only", "--source", "far/empty", "--replace")
    assert elsewhere.record.fingerprint == built.record.fingerprint


@pytest.mark.parametrize(
    ("paths", "files"),
    [
        ("1.jpg 2.jpg", "1.jpg 1.png 2.png"),  # masks beside the images
        ("1.jpg 2.jpg", "a/1.jpg masks/1.png masks/2.png"),
        ("a/1.jpg a/2.jpg", "a/1.jpg 1.jpg 2.jpg"),  # thumbnails above them
        ("a/1.jpg a/2.jpg", "a/1.jpg 2.jpg"),
        ("cat/1.jpg cat/2.jpg", "cat/1.jpg dog/2.jpg"),
        ("1.jpg 01.jpg", "1.jpg"),
        ("a.jpg A.jpg", "a.jpg"),
    ],
)
def test_nothing_stands_in_for_a_missing_image(paths, files):
    assert match(paths.split(), files.split(), "here") == {0: files.split()[0]}


@pytest.mark.parametrize(
    ("paths", "files", "message"),
    [
        ("1", "1.jpg 1.png", "1 could be 1.jpg or 1.png"),
        ("1.jpg 2.jpg", "a/1.jpg b/1.jpg a/2.jpg", "1.jpg could be a/1.jpg or b/1.jpg"),
        ("train/1.jpg test/1.jpg", "1.jpg", "1.jpg could be meant by train/1.jpg or test/1.jpg"),
    ],
)
def test_two_answers_are_refused(paths, files, message):
    with pytest.raises(UserError, match=message):
        match(paths.split(), files.split(), "here")


def test_whatever_is_lost_no_row_gets_another_rows_image():
    rng = np.random.default_rng(0)
    truth = [f"{folder}/{n}.jpg" for folder in ("train/cat", "train/dog", "test/cat") for n in range(4)]
    for _ in range(200):
        files = [file for file in truth if rng.random() < 0.6]
        prefix, ending = rng.choice(["", "/x/y/"]), rng.choice(["", ".jpg", ".PNG"])
        found = match([prefix + file.removesuffix(".jpg") + ending for file in truth], files, "here")
        assert found == {truth.index(file): file for file in files}


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("images/000.png", r"in another folder than img/000.png. If that is it, pass --source .*images$"),
        ("x.png", "It has x.png and no img/"),
        ("000.dcm", "scans such as 000.dcm"),
        ("notes.txt", "Pass their folder as --source"),
    ],
)
def test_when_no_image_is_found_the_cause_is_named(rows, own, file, message):
    Path("copy/images").mkdir(parents=True)
    Path("copy", file).touch()
    with pytest.raises(SystemExit, match=message):
        own(rows.assign(path="img/" + rows["path"]), "--source", "copy")
