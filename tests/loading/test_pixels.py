import json
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Preprocessing, Record
from multiceleba.exports import imagefolder, sheet
from multiceleba.loading.pixels import Decoder
from multiceleba.loading.preprocess import resized
from multiceleba.loading.squares import Squarer, zoomed_in
from multiceleba.loading.wilds import WildsDataset
from multiceleba.sources.images import (
    ARRAY_COLUMN,
    ImageArray,
    ImageFiles,
    ImageSource,
    array_name,
    index_folder,
)

PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}


def own(names, preprocessing, size=None):
    """The training split of a benchmark that has these files of the current folder in every split."""
    ids = [f"{'./' * split}{name}" for split in range(3) for name in names]
    rows = np.arange(len(ids))
    bias = Attribute("tint", "tint", ("warm", "cold"), (0, 1))
    labels = {"split": rows // len(names), "target": rows % 2, bias.column: rows // 2 % 2}
    table = pd.DataFrame({"image_id": ids, **labels, "available": True})
    record = Record("own", Attribute("shape", "shape", ("round", "square")), (bias,), ("tint",), (("tint",),))
    record = replace(record, images=ImageSource(str(Path.cwd()), size), preprocessing=preprocessing)
    store.save(Benchmark.assemble(record, table.join(index_folder(Path(), ids).index, on="image_id")), "root")
    return MultiCelebA("root", benchmark="own")


def levels(batch):
    return (batch * 255).round().permute(0, 2, 3, 1).numpy()


def test_every_door_gives_the_upright_image_on_white(monkeypatch):
    stored = np.zeros((96, 48, 4), np.uint8)
    stored[48:] = 255, 0, 0, 255
    tags = Image.Exif()
    tags[274] = 6
    names = ["a.png", "b.tiff", "b.tiff.png", "c.webp"]
    for name in names:
        Image.fromarray(stored).save(name, exif=tags, lossless=True)
    upright = np.full((48, 96, 3), 255)
    upright[:, :48] = 255, 0, 0
    padded = np.pad(upright, ((24, 24), (0, 0), (0, 0)))
    data = own(names, Preprocessing(size=96, fit="pad", **PLAIN))

    assert all(np.array_equal(image, upright) for image, _, _ in data)
    assert np.array_equal(WildsDataset("root", benchmark="own")[1][0], upright)
    assert (levels(next(iter(data.loader()))[0]) == padded).all()
    strips = []
    monkeypatch.setattr(sheet, "image_rows_png", lambda rows, title: strips.extend(rows.values()) or b"")
    sheet.write([data._split], Path())
    assert [np.array_equal(strip[:, :96], padded) for strip in strips] == [True] * 4
    imagefolder.write([data._split], Path())
    exported = {json.loads(line)["file_name"] for line in Path("train/metadata.jsonl").read_text().split()}
    assert len(exported) == len(names)
    for name in exported:
        with Image.open(Path("train", name)) as image:
            assert np.array_equal(image, upright)


@pytest.mark.parametrize("zoom", [1, 1.25])
@pytest.mark.parametrize(
    ("shape", "inside"), [((60, 30), (32, 16)), ((3, 12), (8, 32)), ((5000, 1), (32, 1)), ((1, 1), (32, 32))]
)
def test_padding_keeps_the_whole_image_undistorted_and_centred(shape, inside, zoom):
    square = Squarer(Preprocessing(fit="pad", zoom=zoom), 32, resized)(
        np.full((*shape[::-1], 3), 255, np.uint8)
    )
    seen = Image.fromarray(zoomed_in(square[None], 32)[0])
    left, top, right, bottom = seen.getbbox()
    assert (seen.size, (right - left, bottom - top)) == ((32, 32), inside)
    assert max(abs(left + right - 32), abs(top + bottom - 32)) <= 1


@pytest.mark.parametrize("fit", ["crop", "stretch"])
def test_very_thin_images_fill_the_square(fit):
    for shape in [(5000, 1), (1, 5000)]:
        square = Squarer(Preprocessing(fit=fit), 8, resized)(np.full((*shape, 3), 255, np.uint8))
        assert np.array_equal(square, np.full((8, 8, 3), 255))


@pytest.mark.parametrize(
    ("rule", "size", "is_reduced"),
    [
        (Preprocessing(fit="pad"), None, True),
        (Preprocessing(fit="stretch"), None, True),
        (Preprocessing(), None, True),
        (Preprocessing(crop=400), None, False),
        (Preprocessing(), (801, 1203), False),
    ],
)
def test_a_large_jpeg_is_decoded_small_and_close_to_the_full_decode(rule, size, is_reduced):
    tags = Image.Exif()
    tags[274] = 6
    blobs = Image.fromarray(np.random.default_rng(0).integers(256, size=(10, 15, 3), dtype=np.uint8))
    names = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    for name in names:
        blobs.resize((1203, 801), Image.Resampling.BICUBIC).save(name, exif=tags)
    data = own(names, rule, size)
    difference = np.abs(
        Decoder(data._split, 32).decode(np.array([0]))
        - Squarer(rule, 32, resized)(np.asarray(data[0][0])).astype(int)
    )
    assert data[0][0].size == (801, 1203)
    assert difference.any() == is_reduced
    assert difference.mean() < 2


def test_memory_and_the_first_batch_do_not_wait_for_many_large_files(monkeypatch):
    Image.new("RGB", (8, 8)).save("0.jpg")
    Path("0.jpg").write_bytes(Path("0.jpg").read_bytes() + bytes(4 << 20))
    names = [f"{row}.jpg" for row in range(64)]
    for name in names[1:]:
        Path(name).hardlink_to("0.jpg")
    data, read, encoded = own(names, Preprocessing(size=8)), [], ImageFiles.encoded
    monkeypatch.setattr(ImageFiles, "encoded", lambda self, row: read.append(row) or encoded(self, row))
    next(iter(data.loader(4, shuffle=False)))
    assert sorted(read) == [0, 1, 2, 3]
    tracemalloc.start()
    next(iter(data.loader(64)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 << 20  # The files have 256 MB.


@pytest.fixture
def numbered():
    """A loader whose images each have their row as their grey level."""
    names = [f"{row:03d}.png" for row in range(200)]
    for row, name in enumerate(names):
        Image.new("L", (8, 8), row).save(name)
    return own(names, Preprocessing(size=8, **PLAIN)).loader(10, shuffle=True)


def check_passes(loader, first_epoch):
    for epoch in range(first_epoch, first_epoch + 3):
        loader.sampler.epoch = epoch
        for images, _, meta in loader:
            assert (meta.row.numpy() == levels(images).T).all()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
@pytest.mark.parametrize("is_partly_filled", [False, True])
def test_a_parent_and_its_forks_each_get_their_rows_own_images(numbered, is_partly_filled):
    if is_partly_filled:
        next(iter(numbered))

    def work(first_epoch):
        torch.set_num_threads(1)  # as torch's own workers do
        check_passes(numbered, first_epoch)

    children = [multiprocessing.get_context("fork").Process(target=work, args=(n,)) for n in (10, 20, 30)]
    for child in children:
        child.start()
    check_passes(numbered, 40)
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]


def test_threads_and_pickled_copies_get_their_rows_own_images(numbered):
    next(iter(numbered))
    loaders = [numbered] * 3 + [pickle.loads(pickle.dumps(numbered))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_passes, loaders, range(0, 40, 10)))


@pytest.mark.filterwarnings("ignore")  # NumPy's, about some damaged headers
def test_a_flipped_bit_in_generated_images_is_refused_or_changes_nothing():
    pixels = np.random.default_rng(0).integers(256, size=(3, 2, 2, 3), dtype=np.uint8)
    np.save("whole.npy", pixels)
    whole, rows = Path("whole.npy").read_bytes(), pd.DataFrame({ARRAY_COLUMN: range(3)})
    refused = []
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path = Path(str(bit), array_name(pixels))
        path.parent.mkdir()
        path.write_bytes(damaged)
        try:
            assert np.array_equal(ImageArray(ImageSource(str(path)), rows).pixels(np.arange(3)), pixels)
        except UserError:
            refused.append(bit)
    assert refused[-8 * pixels.size :] == list(range(8 * (len(whole) - pixels.size), 8 * len(whole)))
