"""Names as people type them."""

import ast
import math
import re
from collections.abc import Sequence
from pathlib import Path

from multiceleba._util.errors import UserError

OFFICIAL = "multiceleba"
ID_COLUMNS = (
    "imagepath", "imgpath", "filepath", "path", "filename", "imgfilename", "imagename", "imgname", "imageid",
    "imgid", "imageids", "image", "img", "file", "name", "id", "ids",
)  # fmt: skip
"""What a column of images may be called, folded, the most telling first."""
IMAGE_ENDING = re.compile(r"\.(?:jpe?g|png|bmp|gif|webp|tiff?)$")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def as_number(text: str) -> float | None:
    """With a decimal point or comma. `1,000` could be two numbers, so it is none."""
    is_number = _NUMBER.fullmatch(text) and not _THOUSANDS.fullmatch(text)
    return number if is_number and math.isfinite(number := float(text.replace(",", "."))) else None


def fold(name: object) -> str:
    """Make `Image ID`, `image_id` and `imageId` one name."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def listed(names: str | Sequence[str]) -> list[str]:
    """Accept both `"gender, age"` and `["gender", "age"]`."""
    parts = names.split(",") if isinstance(names, str) else names
    return [part.strip() for part in parts if part.strip()]


def file_safe(name: str) -> str:
    """Check that a name can be a file's name on any system, and return it in lower case."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", name):
        raise UserError(
            f"{name!r} cannot be a name: use up to 200 letters, digits, dots, dashes and underscores, "
            "starting with a letter or digit."
        )
    return name.lower()


def module_paths(package_file: str) -> dict[str, Path]:
    """A package's modules as users name them."""
    return {path.stem.replace("_", "-"): path for path in sorted(Path(package_file).parent.glob("[!_]*.py"))}


def module_summaries(package_file: str) -> dict[str, str]:
    """Each with its docstring's first line. None is imported."""
    trees = {name: ast.parse(path.read_bytes()) for name, path in module_paths(package_file).items()}
    return {name: (ast.get_docstring(tree) or "").partition("\n")[0] for name, tree in trees.items()}
