"""Guarded selection: the one rule that chooses among a run's checkpoints and among a sweep's settings.

The paper takes the best validation `worst`. A network that guesses is about equally good in every cell, so
that alone can prefer it to one that has learnt far more. Here a lead in `worst` counts only if it is real.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

_Z = 1.96
_GUESSERS_SHARE = 2 / 3
_SHORTLIST = 3


@dataclass(frozen=True)
class Candidate:
    """Validation scores in percent. Without a `mean`, the highest `score` simply wins."""

    score: float
    mean: float | None = None
    """Over cells, if `score` is the worst cell's."""
    score_error: float = 0.0
    mean_error: float = 0.0
    """Both are the half-widths of 95% intervals."""
    step: int = 0

    @classmethod
    def by_worst_cell(cls, accuracy: np.ndarray, sizes: np.ndarray, step: int = 0) -> Candidate:
        accuracy, sizes = accuracy[sizes > 0], sizes[sizes > 0]
        # Agresti and Coull's two more hits and misses, so that a small cell at 0 or 100 is not taken as sure.
        rates = (accuracy * sizes + 200) / (sizes + 4)
        errors = _Z * np.sqrt(rates * (100 - rates) / (sizes + 4))
        worst = accuracy.min()
        score_error, mean_error = errors[accuracy == worst].max(), np.linalg.norm(errors) / len(errors)
        return cls(float(worst), float(accuracy.mean()), float(score_error), float(mean_error), step)


def ranked(candidates: Sequence[Candidate], num_classes: int) -> list[int]:
    """Their positions, the winner's first. Their order matters only in that the later of two equals wins."""
    chance, places = 100 / num_classes, range(len(candidates))
    top_mean = max(candidates, key=lambda c: (c.mean or 0, -c.mean_error))
    guesses = [_guesses(candidate, top_mean, chance) for candidate in candidates]
    serious = [candidates[place] for place in places if not guesses[place]]
    # Ties are measured from the leader alone, so that a chain of them cannot lead downwards.
    leader = max(serious, key=lambda c: (c.score, -c.score_error))
    tied = [candidate for candidate in serious if _ties(candidate, leader)]

    def standing(place: int) -> tuple[bool, bool, float, int]:
        candidate = candidates[place]
        stands = _ties(candidate, leader) and not any(_has_higher_mean(other, candidate) for other in tied)
        return not guesses[place], stands, candidate.score, place

    return sorted(places, key=standing, reverse=True)


def shortlist(candidates: Sequence[Candidate], num_classes: int, among: Collection[int]) -> list[int]:
    """The best of `among`, and the few others that a later candidate could still turn into the winner."""
    chosen: list[int] = []
    for place in ranked(candidates, num_classes):
        if place in among and not any(_dominates(candidates[c], candidates[place]) for c in chosen):
            chosen.append(place)
    return chosen[:_SHORTLIST]


def finalists(candidates: Sequence[Candidate], num_classes: int, among: Collection[int]) -> list[int]:
    """The best few of `among`, where the scores come from a draw and more images may change their order."""
    best, *others = (place for place in ranked(candidates, num_classes) if place in among)
    may_win = (p for p in others if candidates[p].mean is None or _ties(candidates[p], candidates[best]))
    return [best, *may_win][:_SHORTLIST]


def _guesses(candidate: Candidate, top_mean: Candidate, chance: float) -> bool:
    """Its worst cell is no better than chance, and its mean is much nearer to chance than the best one."""
    return (
        candidate.score - candidate.score_error <= chance
        and _has_higher_mean(top_mean, candidate)
        and (candidate.mean or 0) - chance < _GUESSERS_SHARE * ((top_mean.mean or 0) - chance)
    )


def _ties(candidate: Candidate, leader: Candidate) -> bool:
    return leader.score - candidate.score <= math.hypot(leader.score_error, candidate.score_error)


def _has_higher_mean(one: Candidate, other: Candidate) -> bool:
    if one.mean is None or other.mean is None:
        return False
    return one.mean - other.mean > math.hypot(one.mean_error, other.mean_error)


def _dominates(one: Candidate, other: Candidate) -> bool:
    return one.score >= other.score and (one.mean or 0) >= (other.mean or 0)
