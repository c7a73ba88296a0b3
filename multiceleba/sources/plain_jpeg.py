"""The quick way to the pixels of a JPEG that holds nothing else. They are the same as Pillow's."""

import numpy as np
import simplejpeg
from PIL import Image

_START_OF_IMAGE, _START_OF_SCAN = b"\xff\xd8", b"\xff\xda"
# The frame, its coding tables, the restart interval, the JFIF header and comments: no tag and no profile.
_PLAIN_MARKERS = {bytes([0xFF, code]) for code in (0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, 0xE0, 0xFE)}


def plain_jpeg_pixels(data: bytes, at_least: int | None) -> np.ndarray | None:
    """None for any other file: one with tags or a flaw, in CMYK, too large, or large enough to reduce."""
    if not _has_only_plain_segments(data):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        is_too_large = Image.MAX_IMAGE_PIXELS and height * width > Image.MAX_IMAGE_PIXELS
        can_be_halved = at_least and min(height, width) >= 2 * at_least
        if is_too_large or can_be_halved or colours not in ("YCbCr", "Gray"):
            return None
        return simplejpeg.decode_jpeg(data, strict=True)
    except (ValueError, KeyError):  # The second is for a subsampling that it has no name for.
        return None


def _has_only_plain_segments(data: bytes) -> bool:
    place = len(_START_OF_IMAGE)
    while (marker := data[place : place + 2]) in _PLAIN_MARKERS:
        place += 2 + int.from_bytes(data[place + 2 : place + 4], "big")
    return marker == _START_OF_SCAN and data.startswith(_START_OF_IMAGE)
