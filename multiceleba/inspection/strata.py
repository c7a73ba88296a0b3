"""What the two searches share: sets of like images, and the room for a false finding."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.scoring.sampling_error import TAIL

SEARCH_TAIL = TAIL / 2
"""For all bounds on one side of a search. There are two searches, and the 95% hold for both at once."""


def strata_of(labels: Sequence[np.ndarray]) -> np.ndarray:
    """Number the combinations of labels that occur, from 0. One with an `UNKNOWN` label is that too."""
    known = np.all([column != UNKNOWN for column in labels], axis=0)
    strata = np.where(known, 0, UNKNOWN)
    for column in labels:
        strata[known] = pd.factorize(strata[known] * (int(column.max()) + 1) + column[known])[0]
    return strata
