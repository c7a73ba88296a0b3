"""Grey images of more than 8 bits, from the file to the batch."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from multiceleba import MultiCelebA, UserError
from multiceleba.sources.decoding import decode_image, is_shown_as_stored
from tests.loading.test_decoding import png_row, saved

LEVELS = np.arange(256).reshape(8, 32)


def grey(data, grey_range=None):
    pixels = np.asarray(decode_image(data, "x", grey_range=grey_range))
    assert (pixels == pixels[..., :1]).all()
    return pixels[..., 0]


def tiff(values, white_is_zero=False):
    """Written by hand, since Pillow writes only some of the types."""
    (height, width), kind = values.shape, " uif".index(values.dtype.kind)
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 262: int(not white_is_zero)}
    tags |= {273: 8, 279: values.nbytes, 339: kind}
    entries = b"".join(struct.pack("<HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return header + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


FILES = {
    "16-bit PNG": saved(Image.fromarray((257 * LEVELS).astype("u2"))),
    "12 bits in 16": saved(Image.fromarray((16 * LEVELS).astype("u2"))),
    "big-endian TIFF": saved(Image.frombytes("I;16B", (32, 8), (9 * LEVELS).astype(">u2").tobytes()), "TIFF"),
    "Hounsfield units": tiff((16 * LEVELS - 1024).astype("<i2")),
    "white is zero": tiff((4095 - 16 * LEVELS).astype("<u2"), white_is_zero=True),
    "signed 32 bits": tiff((LEVELS + 2**31 - 256).astype("<i4")),
    "unsigned 32 bits": tiff((LEVELS << 24).astype("<u4")),
    "floats": tiff((LEVELS / 1000 - 0.1).astype("<f4")),
}


@pytest.mark.parametrize("kind", FILES)
def test_alone_an_image_runs_from_black_to_white(kind):
    assert np.array_equal(grey(FILES[kind]), LEVELS)
    assert not is_shown_as_stored(FILES[kind], "x")


def test_orientation_and_transparency_hold_at_any_depth():
    tags = Image.Exif()
    tags[274] = 3
    for kind in ("PNG", "TIFF"):
        assert np.array_equal(
            grey(saved(Image.fromarray(LEVELS.astype("u2")), kind, exif=tags)), 255 - LEVELS
        )
    assert grey(png_row(16, 0, b"\x01\x00\x02\x00", b"\x01\x00"), (0, 2560)).tolist() == [[255, 51]]


def test_an_image_beyond_the_shared_range_loses_only_stray_pixels():
    assert np.array_equal(grey(FILES["12 bits in 16"], (0, 255)), LEVELS)
    assert np.array_equal(grey(FILES["Hounsfield units"], (0, 255)), LEVELS)
    hot = np.where(LEVELS == 255, 60_000, LEVELS).astype("<u2")
    assert np.array_equal(grey(tiff(hot), (0, 255)), LEVELS)


def test_what_is_no_number_is_refused():
    for wrong in (np.nan, np.inf):
        with pytest.raises(UserError, match="x has pixels that are NaN or infinite"):
            grey(tiff(np.array([[1, wrong]], "<f4")))


def build_scans(cli, scans):
    """Returns the training split, which has the first third of them."""
    rows = np.arange(len(scans))
    names = [f"{row:02d}.png" for row in rows]
    for name, scan in zip(names, scans, strict=True):
        Image.fromarray(scan.astype("u2")).save(name)
    splits = np.repeat(["train", "val", "test"], len(rows) // 3)
    table = {"path": names, "split": splits, "y": rows % 2, "site": (rows % 2) ^ (rows % 8 > 5)}
    pd.DataFrame(table).to_csv("scans.csv", index=False)
    cli("build", "--table", "scans.csv", "--biases", "site", "--name", "scans")
    return MultiCelebA(benchmark="scans")


def test_a_benchmarks_images_share_one_scale_at_every_door(cli):
    levels = [*range(0, 220, 20), 255, *range(5, 235, 10), 900]  # Only training's set the range.
    data = build_scans(cli, [np.full((8, 8), 32768 + 16 * level) for level in levels])
    tested = [image.getpixel((0, 0))[0] for image, _, _ in MultiCelebA(benchmark="scans", split="test")]
    assert tested == [*levels[24:-1], 255]
    assert [image.getpixel((0, 0)) for image, _, _ in data] == [(level,) * 3 for level in levels[:12]]
    batch = next(iter(data.loader(size=8, shuffle=False)))[0]
    assert (255 * (0.229 * batch[:, 0, 0, 0] + 0.485)).round().tolist() == levels[:12]
    cli("export", "imagefolder", "--benchmark", "scans", "--out", "out")
    with Image.open(Path("out/train/03.png")) as exported:
        assert exported.getpixel((0, 0)) == (60, 60, 60)


def test_scans_of_different_depths_each_get_their_own_scale(cli):
    data = build_scans(cli, [LEVELS * (15, 256)[row % 2] + row for row in range(24)])
    assert all(np.array_equal(np.asarray(image)[..., 0], LEVELS) for image, _, _ in data)
