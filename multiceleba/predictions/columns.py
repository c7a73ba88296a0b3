"""What the columns of a prediction file may be called. Names are compared folded."""

import re

from multiceleba._util.names import ID_COLUMNS, fold

POSITION_NAMES = ("", "index", "idx", "row", "unnamed0", "level0")
"""What pandas and others call a row number. An unnamed index may hold ids instead."""
LABEL_NAMES = ("label", "labels", "class")
"""These may as well hold the truth, so they count as predictions only if nothing else does."""
PREDICTED_POSITION = "predicted_index"
"""Its numbers count the classes from 0, even if the classes are themselves numbers."""

_PREDICTION = re.compile(r"y?(pred|preds|prediction|predictions|predicted|hat)(y|label|class|target|index)?")
_SCORE = re.compile(
    r"y?(?:pred|predicted)?(logits?|probability|probabilities|proba|probs?|p)(?:of)?(?:class)?(.*)"
)
_PLAIN_SCORE = re.compile(r"(logits?|probability|proba|probs?)(class)?(\d*|high|low)|p\d")


def is_prediction(name: str) -> bool:
    return _PREDICTION.fullmatch(fold(name)) is not None


def score_kind(name: str) -> tuple[str, str] | None:
    """For `prob_high`, ("probability", "high"). The class is empty if the name has none."""
    match = _SCORE.fullmatch(fold(name))
    if match is None:
        return None
    number = re.search(
        r"(?:[\W_]|(?<=[a-z])(?=\d))(-?\d+(\.\d+)?)\W*$", str(name)
    )  # Folding would take its sign and its point.
    word = number[1] if number and fold(number[1]) == match[2] else match[2]
    return "logit" if match[1].startswith("logit") else "probability", word


def is_score(name: str) -> bool:
    """Stricter than `score_kind`, for where the classes are not known."""
    return _PLAIN_SCORE.fullmatch(fold(name)) is not None


def is_known_column(name: str) -> bool:
    """Whether a cell shows its line to be a header. Ids and class names must not."""
    is_known = fold(name) in (*ID_COLUMNS, *LABEL_NAMES, "target", "score") or is_prediction(name)
    return is_known or is_score(name) or fold(name).startswith(("ypred", "ytrue"))  # as in `y_pred_run3`
