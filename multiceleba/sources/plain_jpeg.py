"""The quick way to the pixels of a JPEG whose tags change nothing. They are the same as Pillow's."""

import numpy as np
import simplejpeg
from PIL import Image

_START_OF_IMAGE, _START_OF_SCAN = b"\xff\xd8", b"\xff\xda"
# The frame, its coding tables, the restart interval, the JFIF header and comments: no tag and no profile.
_PLAIN_MARKERS = {bytes([0xFF, code]) for code in (0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, 0xE0, 0xFE)}


def plain_jpeg_pixels(data: bytes, at_least: int | None) -> np.ndarray | None:
    """It ignores tags. None for a file with a flaw, in CMYK, too large, or that cannot be reduced evenly."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        is_too_large = Image.MAX_IMAGE_PIXELS and height * width > Image.MAX_IMAGE_PIXELS
        spare = min(height, width) // at_least if at_least else 1
        factor = next((factor for factor in (8, 4, 2) if factor <= spare), 1)  # as Pillow's `draft`
        if is_too_large or height % factor or width % factor or colours not in ("YCbCr", "Gray"):
            return None
        return simplejpeg.decode_jpeg(
            data, min_height=height // factor, min_width=width // factor, strict=True
        )
    except ValueError, KeyError:  # The second is for a subsampling that it has no name for.
        return None


def is_jpeg(data: bytes) -> bool:
    return data.startswith(_START_OF_IMAGE)


def has_no_tags(data: bytes) -> bool:
    """For a JPEG. It is much quicker than reading them."""
    place = len(_START_OF_IMAGE)
    while (marker := data[place : place + 2]) in _PLAIN_MARKERS:
        place += 2 + int.from_bytes(data[place + 2 : place + 4], "big")
    return marker == _START_OF_SCAN
