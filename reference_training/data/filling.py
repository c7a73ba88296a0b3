"""Guessing unknown bias labels from frozen features and the class.

A ridge probe scores each image for each value. What a score proves is learnt from the labelled images, each
left out of its own fit. How common each value is in each class may be quite different where the labels are
missing, as in a biased training set beside a balanced validation set. So that is estimated anew for each
split (Saerens et al., 2002).
"""

import numpy as np

from multiceleba.benchmark.groups import UNKNOWN

_PENALTY = 3.0
"""For each standardised feature."""
_PRIOR_POWER = 0.4
"""With 1, the rare cells keep only their most blatant images. With 0, they fill up with mistakes."""
_ROUNDS = 20
_JITTER = 1e-3


def filled_in(
    features: np.ndarray, classes: np.ndarray, values: np.ndarray, splits: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`values` has a column for each bias, with at least one label that is known. Known labels stay.

    Args:
        features: A row for each image, standardised.
        classes: Each image's class.
        values: Each image's labels.
        splits: Each image's split.
        weights: How many images each stands for.
    """
    known = values != UNKNOWN
    seen = [np.unique(column[column != UNKNOWN]) for column in values.T]
    labels = [column[:, None] == own for column, own in zip(values.T, seen, strict=True)]
    scores = [_probe_scores(features, own) for own in labels]
    is_class = classes[:, None] == np.unique(classes)
    strata = np.unique(splits * (classes.max() + 1) + classes, return_inverse=True)[1]
    guesses = values.copy()
    for bias in np.flatnonzero(~known.all(axis=0)):
        # A probe also responds to the class and to the other biases: women look younger to it.
        others = np.hstack([is_class, *scores[:bias], *scores[bias + 1 :]])
        evidence = _log_likelihoods(scores[bias], labels[bias], others)
        evidence[known[:, bias]] = np.where(labels[bias][known[:, bias]], 0, -np.inf)
        prior = _log_priors(evidence, strata, weights)
        guesses[:, bias] = seen[bias][(evidence + _PRIOR_POWER * prior).argmax(axis=1)]
    return guesses


def _probe_scores(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`labels` has a column for each value. A labelled image is scored as if the fit had left it out."""
    known = labels.any(axis=1)
    centre = features[known].mean(axis=0)
    inputs, wanted = features[known] - centre, labels[known] - labels[known].mean(axis=0)
    count, width = inputs.shape
    if count < width:  # The same fit, by the smaller of the two systems.
        solved = np.linalg.solve(inputs @ inputs.T + _PENALTY * width * np.eye(count), inputs).T
    else:
        solved = np.linalg.solve(inputs.T @ inputs + _PENALTY * width * np.eye(width), inputs.T)
    probe = (solved @ wanted).astype(features.dtype)
    scores = (features @ probe - centre @ probe).astype(np.float64)
    leverage = np.einsum("ij,ji->i", inputs, solved)[:, None]
    scores[known] = wanted - (wanted - scores[known]) / (1 - leverage)
    return scores


def _log_likelihoods(scores: np.ndarray, labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each value, if the scores are normal around the sum of its effect and those of `others`."""
    known, count = labels.any(axis=1), labels.shape[1]
    design = np.hstack([labels[known], others[known]]).astype(np.float64)
    effects = np.linalg.solve(design.T @ design + _JITTER * np.eye(design.shape[1]), design.T @ scores[known])
    means, rest = effects[:count], scores - others @ effects[count:]
    errors = scores[known] - design @ effects
    floor = _JITTER * (scores.var() or 1)  # The scores add up to zero, so one direction has no variance.
    directions = np.linalg.solve(errors.T @ errors / len(errors) + floor * np.eye(count), means.T)
    return rest @ directions - np.einsum("ij,ji->i", means, directions) / 2


def _log_priors(evidence: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each image, each value's share of its stratum, by expectation maximisation."""
    prior = np.zeros_like(evidence)
    for _ in range(_ROUNDS):
        odds = np.exp(evidence + prior - (evidence + prior).max(axis=1, keepdims=True))
        shares = odds * (weights / odds.sum(axis=1))[:, None]
        counts = 1 + np.column_stack([np.bincount(strata, column) for column in shares.T])
        prior = np.log(counts / counts.sum(axis=1, keepdims=True))[strata]
    return prior
