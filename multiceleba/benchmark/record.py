"""What a benchmark says about itself, beside its table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from multiceleba._util.errors import UserError, unknown_name
from multiceleba._util.names import fold, listed
from multiceleba.sources.images import ImageSource

FORMAT_VERSION = 2
MAX_BIASES = 8
KEPT_PREFIX = "kept:"
"""It marks the columns of a user's table that are no attribute, and are stored as they are."""
Fit = Literal["crop", "pad", "stretch"]


@dataclass(frozen=True)
class Attribute:
    """A label of the images: the target, a bias, or a candidate for one."""

    name: str
    original_name: str
    """Its name in the raw files: `Male` for `gender`."""
    values: tuple[str, ...]
    """What 0, 1, ... mean."""
    guiding: tuple[int, ...] = ()
    """For each class, the value that goes with it."""
    numbers: tuple[float, ...] = ()
    """The values themselves, where a user's table gives them as numbers."""
    guiding_from: tuple[str, ...] = ("train",)
    """The splits whose labels decided `guiding`."""
    cut: str = ""
    """For a measurement, the rule that gave its bands, such as `40,60` or `q4`."""
    is_incidental: bool = False
    """Nobody asked for it, and it is cut or partly unknown. The fingerprint leaves it out."""

    @property
    def column(self) -> str:
        # The prefix keeps users' names apart from the table's own columns.
        return f"label:{self.original_name}"

    @property
    def title(self) -> str:
        return both_names(self.name, self.original_name)


@dataclass(frozen=True)
class Preprocessing:
    """Make the image square, resize it, scale to 0-1 and normalise."""

    crop: int | None = None
    """The central square's side. None takes the largest that fits."""
    size: int = 224
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    fit: Fit = "crop"
    """How it becomes square: by keeping the centre, by adding borders, or by stretching."""
    zoom: float = 1.0
    """Resize to this many times `size`, and keep the centre. Random crops in training use it all."""
    grey_range: tuple[float, float] | None = None
    """Black and white in grey images of more than 8 bits. None takes each image's own extremes."""


def preprocessing_of_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Benchmarks and saved models both hold it."""
    return fields | {"fit": "stretch" if fields.get("stretch") else "crop"}


@dataclass(frozen=True)
class Provenance:
    """How a benchmark was built."""

    source: str | None = None
    """The copy of the data set, or the user's table."""
    guiding: tuple[float, ...] | None = None
    seed: int | None = None
    is_celeba: bool = False
    """It holds CelebA's official labels, and so is under CelebA's terms."""


@dataclass(frozen=True)
class Record:
    name: str
    target: Attribute
    attributes: tuple[Attribute, ...]
    biases: tuple[str, ...]
    """The biases used when none are asked for. Empty if the data set has no bias labels."""
    bias_sets: tuple[tuple[str, ...], ...] = ()
    """Sets of biases that every report scores side by side. The first ranks the leaderboard."""
    pools_values: bool = False
    """A bias's conflicting values share a cell, as in the papers of the published data sets."""
    clusterings: tuple[str, ...] = ()
    """Columns that cluster the test images, in place of bias labels. They are -1 on other rows."""
    metric: str = "unbiased"
    """The one that ranks the leaderboard."""
    backbone: tuple[str, str] = ("resnet18", "ImageNet")
    """The network and pretraining that its papers use."""
    preprocessing: Preprocessing = Preprocessing()
    images: ImageSource | None = None
    data_set: str | None = None
    """The published data set, whose training presets apply. None for a user's own."""
    provenance: Provenance = Provenance()
    partial: bool = False
    synthetic: bool = False
    generated: bool = False
    """Made here, after the description of a data set whose released files differ."""
    selects_on_test: bool = False
    """The validation split is the test split, as in some papers."""
    overlapping: bool = False
    """A person or an image is in several splits of a user's data."""
    has_source_order: bool = True
    """Items are in their source table's order, so predictions can do without ids."""
    fingerprint: str = ""
    format_version: int = FORMAT_VERSION

    @property
    def title(self) -> str:
        """The name, marked so that nobody takes a stand-in for the real thing."""
        marks = {
            "partial": self.partial,
            "synthetic": self.synthetic,
            "generated": self.generated,
            "SELECTED ON TEST": self.selects_on_test,
            "SPLITS OVERLAP": self.overlapping,
        }
        applying = ", ".join(mark for mark, applies in marks.items() if applies)
        return f"{self.name} ({applying})" if applying else self.name

    @property
    def ranking_biases(self) -> tuple[str, ...]:
        """The same for everybody, whichever biases their copy was built with."""
        return next(iter(self.bias_sets), self.biases)

    @property
    def selection_split(self) -> str:
        return "TEST" if self.selects_on_test else "validation"

    @property
    def folder_name(self) -> str:
        """So that what is made from a stand-in never lies with the real benchmark's."""
        return self.name + ("-partial" if self.partial else "") + ("-generated" if self.generated else "")


def both_names(name: str, original_name: str) -> str:
    return name if name == original_name else f"{name} ({original_name})"


def find_attributes(attributes: Sequence[Attribute], names: str | Sequence[str]) -> tuple[Attribute, ...]:
    """Look biases up by either name, in any letter case, keeping their order."""
    if not attributes:
        if listed(names):
            raise UserError(f"There is no attribute {listed(names)[0]!r}: the data has no bias labels.")
        return ()
    if not names and not isinstance(names, str):  # A user's table may be built with no bias.
        return ()
    spellings = {name: a for a in attributes for name in (a.name, a.original_name)}
    by_folded = {fold(name): attribute for name, attribute in spellings.items()}
    found: list[Attribute] = []
    for name in listed(names):
        attribute = by_folded.get(fold(name))
        if attribute is None:
            raise unknown_name("attribute", name, spellings)
        if attribute in found:
            raise UserError(f"{attribute.title} is named twice.")
        found.append(attribute)
    if not 1 <= len(found) <= MAX_BIASES:
        raise UserError(f"Name between 1 and {MAX_BIASES} biases, not {len(found)}.")
    return tuple(found)
