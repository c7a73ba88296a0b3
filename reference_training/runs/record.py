"""A run's `config.json`, and what makes two runs the same."""

from dataclasses import dataclass
from typing import Any

from multiceleba.benchmark.record import Attribute

FORMAT_VERSION = 2
UNKNOWN = "unknown"
"""In place of a hash. No run with it is ever reused."""
METHOD_FILE = "method's code"
PATCHES = "patches to the method"
AUGMENTATION = "augmentation's code"
CELLS = "cells"
"""Only where they go by value. Version 1 pooled a bias's conflicting values."""


@dataclass(frozen=True)
class Identity:
    input_hashes: dict[str, str]
    """Of the data, a weights file and the user's code."""
    versions: dict[str, str]
    """Of the libraries, with a hash of our own source."""

    @property
    def parts(self) -> dict[str, str]:
        # Python's version and a library's build, such as +cpu, come with the machine.
        releases = {name: text.partition("+")[0] for name, text in self.versions.items() if name != "python"}
        return self.input_hashes | releases

    @property
    def is_known(self) -> bool:
        return UNKNOWN not in self.parts.values()


@dataclass(frozen=True)
class ModelLabels:
    """Unknown bias labels that a probe filled in."""

    filled: dict[str, int]
    """For each split, the images that got one."""
    known: dict[str, int]
    """For each split, the images whose labels it learnt from."""
    features: str

    def __str__(self) -> str:
        filled, known = (
            " and ".join(f"{count:,} {split}" for split, count in counts.items())
            for counts in (self.filled, self.known)
        )
        return f"{filled} images, from the labels of {known} images and the features of {self.features}"


@dataclass(frozen=True)
class RunRecord:
    method: str
    preset: str
    settings: dict[str, Any]
    """The shared settings and the method's own, after the preset and all overrides."""
    fingerprint: str
    """The benchmark's."""
    input_hashes: dict[str, str]
    versions: dict[str, str]
    uses_bias_labels: bool
    trains_on_validation: bool
    hardware: str
    world_size: int = 1
    """The processes that share each batch. Batch norm and the random draws depend on it."""
    begun_with: tuple[dict[str, str], ...] = ()
    """The other `versions` that trained a part of it, before it was resumed."""
    target: Attribute | None = None
    """The classes that it predicts. Version 1 does not say."""
    model_labels: ModelLabels | None = None
    format_version: int = FORMAT_VERSION

    @property
    def identity(self) -> Identity:
        return Identity(self.input_hashes, self.versions)

    def other_settings(self, other: RunRecord) -> list[str]:
        ours, theirs = ({"method": r.method, "processes": r.world_size} | r.settings for r in (self, other))
        return [f"{key} {ours.get(key)} against {theirs.get(key)}" for key in _differing(ours, theirs)]

    def differences(self, other: RunRecord) -> list[str]:
        """What makes two runs different experiments. Another machine does not."""
        ours, theirs = (
            {"fingerprint": r.fingerprint} | r.identity.parts | {"release that began it": r.begun_with}
            for r in (self, other)
        )
        return self.other_settings(other) + _differing(ours, theirs)

    def can_go_on_as(self, new: RunRecord) -> bool:
        """An unfinished run outlives an upgrade, but no other change. Version 1 recorded fewer hashes."""
        compared = {*self.input_hashes, *([CELLS] if self.format_version == 1 else new.input_hashes)}
        return (
            new.identity.is_known
            and not self.other_settings(new)
            and self.fingerprint == new.fingerprint
            and all(self.input_hashes.get(name) == new.input_hashes.get(name) for name in compared)
        )


def _differing(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
