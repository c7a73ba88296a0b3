"""The one rule for checkpoints and settings."""

from itertools import permutations

import numpy as np
import pytest
import torch

from reference_training import Method, load_model, train
from reference_training.engine.selection import Candidate, ranked, shortlist


def cells(worst, mean, count=4):
    return np.array([worst, *[(count * mean - worst) / (count - 1)] * (count - 1)], dtype=float)


def candidates(scores, size=200):
    return [Candidate.by_worst_cell(cells(*pair), np.full(4, size)) for pair in scores]


@pytest.mark.parametrize(
    ("scores", "winner"),
    [
        ([(52, 55), (50, 78)], (50, 78)),
        ([(72, 76), (70, 85)], (70, 85)),
        ([(80, 82), (65, 90)], (80, 82)),  # The lead in worst is real.
        ([(80, 84), (79, 85)], (80, 84)),  # The higher mean is not.
        ([(72, 78), (64, 84)], (64, 84)),  # Its worst is lower only within sampling error.
        ([(45, 52), (45, 56), (14, 65)], (14, 65)),
        ([(46, 52), (50, 56), (15, 65), (44, 73), (20, 76)], (44, 73)),
        ([(70, 75), (15, 65), (60, 74)], (70, 75)),
        ([(45, 52), (0, 50)], (45, 52)),  # Nothing has learnt anything.
        ([(70, 71), (64, 79), (58, 87)], (64, 79)),  # Each ties with the next, and the ends do not.
    ],
)
def test_the_winner_in_any_order(scores, winner):
    for order in permutations(scores):
        assert order[ranked(candidates(order), 2)[0]] == winner


def test_a_larger_validation_split_makes_a_small_lead_real():
    assert [ranked(candidates([(72, 76), (70, 85)], size), 2)[0] for size in (200, 20_000)] == [1, 0]


def test_chance_depends_on_the_classes():
    assert [ranked(candidates([(45, 56), (14, 65)]), classes)[0] for classes in (2, 10)] == [1, 0]


def test_another_metric_takes_its_last_best():
    assert ranked([Candidate(score) for score in (3, 51, 2, 51, 50)], 2)[0] == 3


def test_a_few_sets_of_weights_almost_always_hold_the_winner():
    rng, misses = np.random.default_rng(0), 0
    for _ in range(200):
        means = np.linspace(52, rng.uniform(60, 88), 12) + rng.normal(0, 2, 12)
        curve, kept = candidates(zip(means - rng.uniform(2, 30, 12), means, strict=True)), []
        for seen in range(len(curve)):
            kept = shortlist(curve[: seen + 1], 2, {*kept, seen})
            assert len(kept) <= 3
        misses += kept[0] != ranked(curve, 2)[0]
    assert misses <= 2


class Counting(Method):
    def step(self, batch):
        self.model.head.bias.data.fill_(batch.step + 1)
        return torch.zeros(())


@pytest.mark.usefixtures("quick_reports")
@pytest.mark.parametrize(
    ("at_steps_1_2_4_8_9", "kept"),
    [
        ([(46, 52), (50, 55), (15, 65), (40, 72), (38, 72)], 8),
        ([(46, 52), (70, 78), (15, 65), (60, 79), (38, 72)], 2),
        ([(45, 52), (45, 53), (45, 54), (45, 56), (14, 65)], 9),
        ([(45, 52), (48, 58), (30, 61), (5, 64), (4, 64)], 4),  # Only step 8 shows that step 2 guesses.
    ],
)
def test_a_run_returns_the_winners_weights(toy_root, monkeypatch, at_steps_1_2_4_8_9, kept):
    accuracies = dict(zip((1, 2, 4, 8, 9), at_steps_1_2_4_8_9, strict=True))
    by_worst_cell = Candidate.by_worst_cell
    monkeypatch.setattr(
        Candidate,
        "by_worst_cell",
        lambda _, sizes, step: by_worst_cell(cells(*accuracies[step], count=8), np.full(8, 500), step),
    )
    options = {"benchmark": "toy", "model": "mlp", "resolution": 4, "averaging": 0}
    run = train(Counting, "quick", root=toy_root, steps=9, eval_every=8, **options)
    assert run.selected_step == load_model(run.folder).head.bias[0] == kept
