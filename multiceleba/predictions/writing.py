"""Our own prediction files, which `evaluate` must always read back."""

import csv
import io
import logging
from collections.abc import Iterable
from itertools import repeat

import numpy as np

from multiceleba._util.delimited import inert_path, inert_text
from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.predictions.classes import are_positions_ambiguous
from multiceleba.predictions.columns import PREDICTED_POSITION
from multiceleba.predictions.files import MAX_BYTES
from multiceleba.scoring.probabilities import Predictions

log = logging.getLogger(__name__)
CLASS_NAME = "class_name"
_LEAST = 1e-99  # Anything smaller is 0, so that an exponent has two digits.
_BYTES_BESIDE_DIGITS = len(",.e-99")


def from_logits(logits: np.ndarray) -> Predictions:
    """Classes and probabilities, rounded as they are in a file."""
    if not np.isfinite(logits).all():
        raise UserError("The network's output is not finite. Train it with a lower --lr, or in float32.")
    classes = logits.argmax(axis=1)
    exact = np.exp(Predictions(classes, logits.astype(np.float64), "logit").log_probabilities())
    scale = 10 ** (_digits(exact) - 1 - np.floor(np.log10(np.maximum(exact, _LEAST))))
    return Predictions(classes, np.where(exact < _LEAST, 0, np.round(exact * scale) / scale))


def column_names(split: Split) -> list[str]:
    """Of the ids, the classes, and each class's probability."""
    target = split.grouping.target
    prediction = PREDICTED_POSITION if are_positions_ambiguous(target) else "prediction"
    return ["image_id", prediction, *(f"prob_{code}" for code in range(len(target.values)))]


def predictions_csv(
    split: Split, classes: np.ndarray, probabilities: np.ndarray | None = None, with_names: bool = False
) -> bytes:
    """Probabilities are left out if they could take the file over the size limit."""
    header = column_names(split)
    numbers: Iterable[list[str]]
    if probabilities is None:
        header, numbers = header[:2], repeat([])
    else:
        plain, digits = predictions_csv(split, classes, None, with_names), _digits(probabilities)
        most = (probabilities.size + len(header)) * (digits + _BYTES_BESIDE_DIGITS)
        if len(plain) + most > MAX_BYTES:
            log.warning(
                "%s probabilities are too many for a prediction file, so it has only the classes. "
                "In Python, reference_training.predict returns them.",
                f"{probabilities.size:,}",
            )
            return plain
        form = f"%.{digits}g " * probabilities.shape[1]
        numbers = ((form % tuple(row.tolist())).split() for row in probabilities)
    names = [[inert_text(name)] if with_names else [] for name in split.grouping.target.values]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*header, CLASS_NAME] if with_names else header)
    for image_id, code, row in zip(split.ids, np.asarray(classes, int).tolist(), numbers, strict=False):
        writer.writerow([inert_path(image_id), code, *row, *names[code]])
    return text.getvalue().encode()


def _digits(probabilities: np.ndarray) -> int:
    """Significant ones, so that a small probability keeps its logarithm."""
    return 12 if probabilities.size <= 1_000_000 else 4
