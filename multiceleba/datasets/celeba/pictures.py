"""A copy's images, and whether they are the JPEGs that CelebA's authors released."""

import logging
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from multiceleba._util.errors import UserError
from multiceleba.sources.images import FoundImages, ImageFiles, ImageSource

log = logging.getLogger(__name__)

ZIP_SIZE = 1_443_490_838
# The originals all start alike, up to the end of their quantisation tables and their size.
_HEADER_LENGTH, _HEADER_CRC = 177, 0xCCDC2FE9
_HEADERS_READ = 9
_CRCS = {  # of some whole files, since Pillow's default settings write the same header
    1: 0xF83AF603, 1105: 0x88641F4C, 2316: 0xDC8EEF8D, 3546: 0xA2AE027E, 5013: 0xE1B83CDD, 6742: 0x7D8AA259,
    8464: 0x7234A716, 10145: 0x5680D29A, 11885: 0xE1CCCFAF, 13592: 0x6EEC98A5, 15295: 0xF05EE0DA,
    16998: 0x12156CEE, 19253: 0x1EC43A18, 32338: 0x96704BE7, 56875: 0xF26FEA06, 166193: 0x167128B2,
    169783: 0x2E58DD83, 179716: 0x703CC971, 185404: 0xEE94B363, 188849: 0x585DD9A6, 192148: 0x2F0E08C4,
    195685: 0xF59A4F90, 199264: 0xD784A46D, 202570: 0x2878DADC,
}  # fmt: skip


def image_name(number: int, ending: str = ".jpg") -> str:
    return f"{number:06d}{ending}"


@dataclass(frozen=True, eq=False)
class Pictures:
    place: str
    names: Collection[str]
    ending: str
    find: Callable[[list[str]], FoundImages]

    @cached_property
    def variant(self) -> str | None:
        """None for the originals, or else a word for what they are. A few odd files do not decide."""
        if self.ending == ".png":
            return "png"
        if self.find([]).path.stat().st_size == ZIP_SIZE:
            return None
        some = list(islice((name for name in self.names if name.endswith(self.ending)), _HEADERS_READ))
        headers = [zlib.crc32(data[:_HEADER_LENGTH]) == _HEADER_CRC for data in self._read(some).values()]
        known = {image_name(number, self.ending): crc for number, crc in _CRCS.items()}
        files = [zlib.crc32(data) == known[name] for name, data in self._read(list(known)).items()]
        return None if all(2 * sum(matches) >= len(matches) for matches in (headers, files)) else "reencoded"

    def name_for(self, name: str, asked: str | None) -> str:
        """What a benchmark of CelebA's labels and these images is called."""
        if self.variant is None or asked not in (None, name):
            return name
        found = (
            f"The images in {self.place} are {'PNGs' if self.variant == 'png' else 'other files'}, not "
            "CelebA's original JPEGs. Their pixels differ from those that the papers use"
        )
        if asked:
            raise UserError(f"{found}, so this cannot be {name}. Leave out --name, or give another.")
        log.warning("%s, so this is built as %s-%s. Pass that as --benchmark.", found, name, self.variant)
        return f"{name}-{self.variant}"

    def _read(self, names: list[str]) -> dict[str, bytes]:
        found, contents = self.find(names), {}
        files = ImageFiles(ImageSource(str(found.path)), found.index.reset_index(names="image_id"))
        for row, name in enumerate(found.index.index):
            with suppress(UserError):  # A damaged file is named when it is loaded.
                contents[name] = files.encoded(row)
        return contents
