import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from multiceleba import UserError
from multiceleba.sources.decoding import decode_image, decode_pixels, is_shown_as_stored
from multiceleba.sources.plain_jpeg import plain_jpeg_pixels

BLOCKS = np.kron(np.arange(6).reshape(2, 3, 1) * 40 + 20, np.ones((16, 16, 3))).astype(np.uint8)
# How a camera stores the upright picture, by the tag's definition: where its first row and column lie.
STORED = {
    1: BLOCKS,
    2: BLOCKS[:, ::-1],
    3: BLOCKS[::-1, ::-1],
    4: BLOCKS[::-1],
    5: BLOCKS.swapaxes(0, 1),
    6: BLOCKS[:, ::-1].swapaxes(0, 1),
    7: BLOCKS[::-1, ::-1].swapaxes(0, 1),
    8: BLOCKS[::-1].swapaxes(0, 1),
}
WHITE = [255, 255, 255]


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def shown(data):
    return np.asarray(decode_image(data, "x")).astype(int)


def png_row(bits, colour_type, row, key):
    """Two pixels, at depths that Pillow does not write."""
    header = struct.pack(">IIBBBBB", 2, 1, bits, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"tRNS" + key, b"IDAT" + zlib.compress(b"\0" + row), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_orientation_is_applied_once(kind):
    for orientation, stored in STORED.items():
        tags = Image.Exif()
        tags[274] = orientation
        data = saved(Image.fromarray(stored), kind, exif=tags, lossless=True)
        image = decode_image(data, "x")
        assert np.abs(shown(data) - BLOCKS).max() <= 1
        assert np.array_equal(ImageOps.exif_transpose(image), image)
        assert is_shown_as_stored(data, "x") == (orientation == 1)


@pytest.mark.parametrize(
    ("mode", "pixels", "kind", "options", "wanted"),
    [
        ("RGBA", [9, 9, 9, 0, 255, 0, 0, 51], "PNG", {}, [255, 204, 204]),
        ("RGBA", [9, 9, 9, 0, 255, 0, 0, 51], "TIFF", {}, [255, 204, 204]),
        ("RGBA", [9, 9, 9, 0, 255, 0, 0, 51], "WEBP", {"lossless": True}, [255, 204, 204]),
        ("LA", [9, 0, 0, 51], "PNG", {}, [204] * 3),
        ("P", [0, 1], "PNG", {"transparency": bytes([0, 51])}, [255, 204, 204]),
        ("P", [0, 1], "GIF", {"transparency": 0}, [255, 0, 0]),
        ("RGB", [1, 2, 3, 1, 2, 4], "PNG", {"transparency": (1, 2, 3)}, [1, 2, 4]),
        ("L", [7, 8], "PNG", {"transparency": 7}, [8] * 3),
        ("CMYK", [0, 0, 0, 0, 0, 255, 255, 0], "TIFF", {}, [255, 0, 0]),
    ],
)
def test_what_is_transparent_or_has_no_ink_is_white(mode, pixels, kind, options, wanted):
    image = Image.frombytes(mode, (2, 1), bytes(pixels))
    if mode == "P":
        image.putpalette([9, 9, 9, 255, 0, 0])
    data = saved(image, kind, **options)
    assert shown(data).tolist() == [[WHITE, wanted]]
    assert not is_shown_as_stored(data, "x")


@pytest.mark.parametrize(
    ("data", "grey"),
    [
        (png_row(1, 0, bytes([0b0100_0000]), b"\0\0"), 255),
        (png_row(2, 0, bytes([0b0110_0000]), b"\0\1"), 170),
        (png_row(4, 0, bytes([0x12]), b"\0\1"), 34),
        (png_row(16, 2, b"\x10\x20" * 3 + b"\x20\x10" * 3, b"\x10\x20" * 3), 32),
    ],
    ids=[1, 2, 4, 16],
)
def test_a_key_colour_is_transparent_at_any_depth(data, grey):
    assert shown(data).tolist() == [[WHITE, [grey] * 3]]


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    for mode in ("RGB", "RGBA"):
        red = Image.new(mode, (1, 1), (200, 0, 0))
        for profile, wanted in [(srgb, [200, 0, 0]), (swapped, [0, 0, 200]), (b"damaged", [200, 0, 0])]:
            assert np.abs(shown(saved(red, icc_profile=profile)) - wanted).max() <= 1


def test_damaged_tags_are_ignored():
    assert np.array_equal(shown(saved(Image.fromarray(BLOCKS), exif=b"Exif\0\0nonsense")), BLOCKS)


def test_several_frames_are_refused_unless_they_are_a_cameras_previews():
    first, options = (
        Image.fromarray(BLOCKS),
        {"save_all": True, "append_images": [Image.new("RGB", (48, 32))]},
    )
    for kind in ("GIF", "PNG", "TIFF", "WEBP"):
        with pytest.raises(UserError, match="x has several frames"):
            shown(saved(first, kind, **options))
    assert np.abs(shown(saved(first, "MPO", **options)) - BLOCKS).max() <= 1


def test_what_cannot_be_shown_is_refused():
    for data in (b"", b"text", saved(Image.fromarray(BLOCKS))[:70]):
        with pytest.raises(UserError, match="x cannot be decoded"):
            shown(data)


def photo(mode="RGB", size=(37, 51), **options):
    pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    return saved(Image.fromarray(pixels).convert(mode), "JPEG", **options)


def test_the_quick_decoder_agrees_with_pillow_and_leaves_it_the_other_jpegs():
    tags = Image.Exif()
    tags[274] = 6
    plain = [photo(subsampling=kind) for kind in range(3)] + [photo("L"), photo(progressive=True)]
    for data in plain:
        assert np.array_equal(plain_jpeg_pixels(data, None), Image.open(io.BytesIO(data)).convert("RGB"))
        assert decode_pixels(data, "x", at_least=18).shape == (19, 26, 3)
    previews = saved(Image.fromarray(BLOCKS), "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    for data in (photo(exif=tags), photo(icc_profile=b"any"), photo("CMYK"), photo(keep_rgb=True), previews):
        assert np.array_equal(decode_pixels(data, "x"), shown(data))


@pytest.mark.parametrize(("at_least", "factor"), [(None, 1), (21, 1), (20, 2), (11, 2), (10, 4), (2, 8)])
def test_a_photo_is_reduced_as_pillow_does_it_and_without_pillow(at_least, factor, monkeypatch):
    tags = Image.Exif()
    tags[271], tags[274] = "a camera", 1
    kinds = [{"subsampling": kind} for kind in range(3)] + [{"mode": "L"}, {"progressive": True}]
    photos = [photo(size=(40, 56), exif=tags, **kind) for kind in kinds]
    expected = [decode_image(data, "x", at_least) for data in photos]
    monkeypatch.delattr("multiceleba.sources.decoding.decode_image")
    for data, image in zip(photos, expected, strict=True):
        assert image.size == (56 // factor, 40 // factor)
        assert np.array_equal(decode_pixels(data, "x", at_least), image)


def test_the_quick_decoder_refuses_what_pillow_does(monkeypatch):
    whole = photo()
    for length in range(0, len(whole) - 8, 29):
        with pytest.raises(UserError, match="x cannot be decoded"):
            decode_pixels(whole[:length], "x")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(UserError, match=r"x cannot be decoded.*exceeds limit"):
        decode_pixels(whole, "x")
