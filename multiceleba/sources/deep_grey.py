"""Grey images of more than 8 bits, such as scans: their values, and the line that takes those to 8 bits."""

import numpy as np
from PIL import ExifTags, Image

from multiceleba._util.errors import UserError

GreyRange = tuple[float, float]
"""The values that become black and white."""
_WHITE_IS_ZERO, _UNSIGNED = 0, (1,)
_FEW_PIXELS = 0.01  # Some pixel of a test split is nearly always beyond training's extremes.


def is_deep(file: Image.Image) -> bool:
    return file.mode.startswith(("I", "F"))


def values_of(file: Image.Image) -> np.ndarray:
    """Larger is brighter. Pillow heeds neither of these two tags at such depths."""
    values, tags = np.asarray(file), getattr(file, "tag_v2", None)
    if tags is None:
        return values
    if file.mode == "I" and tags.get(ExifTags.Base.SampleFormat, _UNSIGNED) == _UNSIGNED:
        values = values.view(np.uint32)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        return -values if file.mode == "F" else ~values
    return values


def own_range(values: np.ndarray, origin: str) -> GreyRange:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UserError(f"{origin} has pixels that are NaN or infinite. Replace them with numbers.")
    return low, high


def in_8_bits(file: Image.Image, shared: GreyRange | None, origin: str) -> Image.Image:
    """By the range that a benchmark shares, widened if it would clip the image, or else by its own."""
    values = values_of(file)
    lowest, highest = own_range(values, origin)
    low, high = shared or (lowest, highest)
    if (lowest < low or highest > high) and np.mean((values < low) | (values > high)) > _FEW_PIXELS:
        low, high = min(low, lowest), max(high, highest)
    levels = np.subtract(values, low, dtype=np.float64)
    levels *= 255 / (high - low or 1)
    levels = levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8)
    if "transparency" in file.info:
        levels[values == file.info["transparency"]] = 255
    image = Image.fromarray(levels)
    image.info["icc_profile"] = file.info.get("icc_profile")
    return image
