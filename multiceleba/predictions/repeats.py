"""Telling one run given twice from two seeds. A repeat would make the spread over seeds too small."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from multiceleba._util.errors import UserError
from multiceleba.scoring.probabilities import Predictions

_ROUNDING = 1e-4


def refuse_repeats(runs: Sequence[Predictions], names: Sequence[object]) -> None:
    for (one, first), (other, second) in combinations(zip(runs, names, strict=True), 2):
        if np.array_equal(one.classes, other.classes) and not _differ_in_scores(one, other):
            raise UserError(
                f"The predictions of {first} and {second} are the same, and a run counted twice makes the "
                "spread too small. Give each run once. If they are two, add their probabilities."
            )


def _differ_in_scores(one: Predictions, other: Predictions) -> bool:
    """Two seeds can agree on every class, as on easy data, but not on every probability."""
    if one.scores is None or other.scores is None:
        return False
    return not np.allclose(np.exp(one.log_probabilities()), np.exp(other.log_probabilities()), 0, _ROUNDING)
