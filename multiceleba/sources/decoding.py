"""From an image file's bytes to what a viewer shows: upright, in sRGB, and on white where transparent."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from multiceleba._util.errors import UserError
from multiceleba.sources.deep_grey import GreyRange, in_8_bits, is_deep, values_of
from multiceleba.sources.plain_jpeg import has_no_tags, is_jpeg, plain_jpeg_pixels

_PILLOWS_ERRORS = (OSError, EOFError, SyntaxError, ValueError, TypeError, IndexError, struct.error)
_FIRST_FRAME_IS_THE_PICTURE = ("MPO", "PSD")  # The others are a camera's previews and depth maps, or layers.
_PNG_BIT_DEPTH = 24  # its place in the file
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_pixels(
    data: bytes, origin: str, at_least: int | None = None, grey_range: GreyRange | None = None
) -> np.ndarray:
    """`decode_image`'s pixels, shaped (height, width, 3), and sooner for a plain JPEG."""
    is_plain = is_jpeg(data) and (has_no_tags(data) or is_shown_as_stored(data, origin))
    pixels = plain_jpeg_pixels(data, at_least) if is_plain else None
    return np.asarray(decode_image(data, origin, at_least, grey_range)) if pixels is None else pixels


def decode_image(
    data: bytes, origin: str, at_least: int | None = None, grey_range: GreyRange | None = None
) -> Image.Image:
    """An RGB image with no tags left to apply. `origin` names the file in errors.

    With `at_least`, a large JPEG may come back smaller, with no side below that. This is much faster.
    Grey of more than 8 bits is scaled by `grey_range`, or else by the image's own lowest and highest value.
    """
    with _opened(data, origin) as file:
        reduced = file.draft(None, (at_least, at_least)) if at_least else None
        file.load()
        if file.format == "PNG" and file.mode in ("L", "RGB") and "transparency" in file.info:
            file.info["transparency"] = _key_in_8_bits(file.info["transparency"], data[_PNG_BIT_DEPTH])
        image = _in_srgb_on_white(in_8_bits(file, grey_range, origin) if is_deep(file) else file)
        if reduced and reduced[1][2:] != image.size:  # The last row and column reach beyond the picture.
            image = image.resize(image.size, Image.Resampling.LANCZOS, reduced[1])
        if (turn := _turn(file)) is not None:  # Asked after loading, which turns a TIFF by itself.
            image = image.transpose(turn)
    image.info = {}
    return image


def is_shown_as_stored(data: bytes, origin: str) -> bool:
    """Whether a program that ignores tags, profiles and transparency gets `decode_image`'s pixels."""
    with _opened(data, origin) as file:
        is_opaque = file.mode in ("RGB", "L") and not file.has_transparency_data
        return is_opaque and _turn(file) is None and not _to_srgb(file.info.get("icc_profile"), file.mode)


def deep_values(data: bytes) -> np.ndarray | None:
    """Those of a grey image of more than 8 bits, before scaling. None for any other image."""
    with _opened(data, "The image") as file:
        return values_of(file) if is_deep(file) else None


@contextmanager
def _opened(data: bytes, origin: str) -> Iterator[Image.Image]:
    try:
        file = Image.open(io.BytesIO(data))
        if getattr(file, "is_animated", False) and file.format not in _FIRST_FRAME_IS_THE_PICTURE:
            raise UserError(f"{origin} has several frames or pages. Save the one you mean as its own file.")
        yield file
    except UserError:
        raise
    except (*_PILLOWS_ERRORS, Image.DecompressionBombError) as error:
        reason = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise UserError(f"{origin} cannot be decoded: {reason}") from error


def _turn(file: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on odd ones that cameras leave."""
    try:
        return _TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    except _PILLOWS_ERRORS:  # Viewers ignore damaged tags.
        return None


def _key_in_8_bits(key: int | tuple[int, ...], bits: int) -> int | tuple[int, ...]:
    """Pillow scales a PNG's pixels to 8 bits, but not always the colour that stands for transparency."""
    if isinstance(key, int):
        white = 2**bits - 1
        return (key & white) * 255 // white  # Scaling repeats the bits, so a scaled key stays as it is.
    return tuple(channel >> (bits - 8) for channel in key)


def _in_srgb_on_white(file: Image.Image) -> Image.Image:
    image = file.convert("RGBA") if file.has_transparency_data else file
    opacity = image.getchannel("A") if image is not file else None
    stored_mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(file.mode, "RGB")
    if transform := _to_srgb(file.info.get("icc_profile"), stored_mode):
        image = transform.apply(image.convert(stored_mode))
    else:
        image = image.convert("RGB")  # Even if it is RGB: the copy is free of the file and its tags.
    return (
        image if opacity is None else Image.composite(image, Image.new("RGB", image.size, "white"), opacity)
    )


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to convert. Viewers ignore a profile that is damaged or for another mode."""
    if not profile:
        return None
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
