"""Which entries are compared with which: by their network, and by where they had bias labels."""

import re
from itertools import product, starmap
from typing import NamedTuple

from multiceleba.benchmark.record import Record
from multiceleba.board.entries import Description

PAPERS, OTHER, FEATURES = NETWORKS = "The paper's backbone", "Any other backbone", "Cached features"
TRAINING, VALIDATION, NONE = LABELS = (
    "bias labels in training",
    "bias labels on validation only",
    "no bias labels",
)
_VALIDATION_METHODS = ("dfr-val", "ssa")
"""Release 0.1.0 listed their validation labels under `bias_labels`."""


class Track(NamedTuple):
    network: str
    labels: str

    def __str__(self) -> str:
        return f"{self.network}, {self.labels}"


TRACKS = list(starmap(Track, product(NETWORKS, LABELS)))


def track_of(description: Description, benchmark: Record) -> Track:
    trained = PAPERS if description.uses(*benchmark.backbone) else OTHER
    network = FEATURES if description.settings.get("features") else trained
    if not benchmark.attributes:  # There are none to use.
        return Track(network, NONE)
    if description.validation_labels is None:
        return Track(network, _labels_shown(description))
    validation = VALIDATION if description.validation_labels else NONE
    return Track(network, TRAINING if description.bias_labels else validation)


def _labels_shown(description: Description) -> str:
    """For an entry that does not say. It had validation's labels, unless its runs show that it had not."""
    rule = description.settings.get("select")  # Only entries made from runs have settings.
    if description.trains_on_validation and rule and description.method in _VALIDATION_METHODS:
        return VALIDATION
    if description.bias_labels:
        return TRAINING
    # Among runs that kept their last step, a sweep chose by a metric of the cells, and said so in the notes.
    was_not_searched = re.fullmatch(r"(The best on \w+ of 1 setting\.)?", description.notes)
    is_blind = (rule == "last" and description.selection == "last step" and was_not_searched) or (
        rule == "accuracy" and re.fullmatch(r"best \w+ accuracy", description.selection)
    )
    return NONE if is_blind and not description.trains_on_validation else VALIDATION
