"""What a benchmark says about itself, beside its table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from multiceleba.errors import UserError, unknown_name
from multiceleba.names import fold, listed
from multiceleba.sources.images import ImageSource

FORMAT_VERSION = 1
MAX_BIASES = 8


@dataclass(frozen=True)
class Attribute:
    """A label of every image: the target, a bias, or a candidate for one."""

    name: str
    original_name: str
    """Its name in the raw files: `Male` for `gender`."""
    values: tuple[str, ...]
    """What 0, 1, ... mean."""
    guiding: tuple[int, ...] = ()
    """For each class, the value that goes with it."""
    numbers: tuple[float, ...] = ()
    """The values themselves, where a user's table gives them as numbers."""

    @property
    def column(self) -> str:
        # The prefix keeps users' names apart from the table's own columns.
        return f"label:{self.original_name}"

    @property
    def title(self) -> str:
        return both_names(self.name, self.original_name)


@dataclass(frozen=True)
class Preprocessing:
    """Cut a central square, resize it, scale to 0-1 and normalise."""

    crop: int | None = None
    """The square's side. None takes the largest that fits."""
    size: int = 224
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Record:
    name: str
    target: Attribute
    attributes: tuple[Attribute, ...]
    biases: tuple[str, ...]
    """The biases used when none are asked for."""
    settings: tuple[tuple[str, ...], ...] = ()
    """Sets of biases that every report scores side by side. The first ranks the leaderboard."""
    preprocessing: Preprocessing = Preprocessing()
    images: ImageSource | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    """How it was built, for people to read."""
    partial: bool = False
    synthetic: bool = False
    fingerprint: str = ""
    format_version: int = FORMAT_VERSION

    @property
    def title(self) -> str:
        return marked(self.name, self.partial, self.synthetic)

    @property
    def folder_name(self) -> str:
        """So that what is made from a partial benchmark never lies with the full one's."""
        return self.name + "-partial" * self.partial


def both_names(name: str, original_name: str) -> str:
    return name if name == original_name else f"{name} ({original_name})"


def marked(name: str, partial: bool, synthetic: bool) -> str:
    """A benchmark's name, marked so that nobody takes a stand-in for the real thing."""
    marks = ["partial"] * partial + ["synthetic"] * synthetic
    return f"{name} ({', '.join(marks)})" if marks else name


def find_attributes(attributes: Sequence[Attribute], names: str | Sequence[str]) -> tuple[Attribute, ...]:
    """Look biases up by either name, in any letter case, keeping their order."""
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
