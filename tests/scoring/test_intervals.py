"""Seeded simulations. `python -m benchmarks.coverage` runs a wider grid."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import beta, binom

from benchmarks.coverage import Scenario
from multiceleba.board.ranking import _standings
from multiceleba.scoring.estimates import Estimator
from multiceleba.scoring.sampling_error import DOWN, UP, CellMeans, Layout, sum_error
from multiceleba.shortcuts.cues import Preference


def every_outcome(size):
    """Cell k has k hits."""
    cells = np.repeat(np.arange(size + 1), size)
    return CellMeans(100.0 * (np.tile(np.arange(size), size + 1) < cells), Layout(cells, None, size + 1))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 12, 17, 25, 40, 70, 150, 500])
def test_a_cells_exact_coverage_at_every_accuracy(size):
    outcomes, truths = every_outcome(size), np.linspace(0.1, 99.9, 999)
    holds = (outcomes.bounds(DOWN)[:, None] <= truths) & (truths <= outcomes.bounds(UP)[:, None])
    coverage = (holds * binom.pmf(np.arange(size + 1)[:, None], size, truths / 100)).sum(axis=0)
    assert coverage.min() > 0.945
    assert coverage.mean() > 0.95


def test_a_large_cells_bounds_are_clopper_and_pearsons():
    outcomes, hits = every_outcome(500), np.arange(1, 500)
    assert outcomes.bounds(DOWN)[hits] == pytest.approx(100 * beta.ppf(0.025, hits, 501 - hits), abs=0.25)
    assert outcomes.bounds(UP)[hits] == pytest.approx(100 * beta.ppf(0.975, hits + 1, 500 - hits), abs=0.25)


def test_the_variance_is_that_of_leaving_each_person_out():
    rng = np.random.default_rng(0)
    cells, people, scores = rng.integers(3, size=200), rng.integers(20, size=200), 100 * rng.random(200)
    weights = np.array([0.5, 0.5, -1])

    def metric(kept):
        return weights @ [scores[kept & (cells == cell)].mean() for cell in range(3)]

    wanted = sum((metric(people != person) - metric(people >= 0)) ** 2 for person in range(20))
    means = CellMeans(scores, Layout(cells, people, 3))
    assert sum_error([(means, weights)]).variance == pytest.approx(wanted)


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("1 each", "unknown", "50 against 50"),
        Scenario("1 and 2 beside 100", "unknown", "poor small cells"),
        Scenario("3 each", "one a cell", "equal worst", runs=3),
        Scenario("12 each", "5 in all", "99 against 96"),
        Scenario("5 and 10 beside 100", "unequal, opposed", "50 against 50"),
        Scenario("400 cells of 1 to 4", "unknown", "99 against 96", agreement=0.97),
        Scenario("the sample's", "unequal", "equal worst"),
    ],
    ids=lambda scenario: scenario.sizes,
)
def test_every_interval_and_lead_holds_the_truth(scenario):
    coverage = scenario.coverage(trials=200)
    assert min(coverage.values()) >= 90.5  # Three standard errors below 95.
    assert np.mean(list(coverage.values())) >= 94.5


def test_plain_accuracy_allows_for_the_luck_of_which_cells_were_drawn():
    split = Scenario("the sample's", "unknown", "").split
    accuracy = Estimator(split).metrics(split.targets[None] == 1)["accuracy"]
    error = np.sqrt(accuracy.value * (100 - accuracy.value) / len(split))
    assert accuracy.high - accuracy.low == pytest.approx(3.92 * error, rel=0.01)


def test_methods_with_equal_worst_are_seldom_told_apart_and_a_clear_lead_is():
    scenario, rng = Scenario("the sample's", "unknown", ""), np.random.default_rng(0)
    estimator = Estimator(scenario.split)
    for theirs, told in {0.8: range(4), 0.6: range(57, 61)}.items():
        accuracies = np.array([[0.8] * 8, [0.97] * 6 + [theirs, 0.97]])
        leads = [estimator.leads(*scenario.draw(accuracies, rng))["worst"] for _ in range(60)]
        assert sum(lead.excludes_zero for lead in leads) in told


def test_a_lead_in_worst_is_paired():
    scenario, rng = Scenario("the sample's", "unknown", ""), np.random.default_rng(0)
    (worse,) = scenario.draw(np.array([[0.95] * 7 + [0.5]]), rng)
    better, estimator = worse | (rng.random(worse.shape) < 0.15), Estimator(scenario.split)
    assert estimator.metrics(better)["worst"].low < estimator.metrics(worse)["worst"].value + 5
    assert estimator.leads(better, worse)["worst"].low > 0


@pytest.mark.parametrize("sizes", ["1 each", "12 each", "the sample's"])
def test_the_order_of_runs_and_methods_decides_nothing(sizes):
    scenario = Scenario(sizes, "unequal", "", runs=3)
    ours, theirs = scenario.draw(np.array([[0.9] * 8, [0.7] * 8]), np.random.default_rng(0))
    estimator = Estimator(scenario.split)
    for lead in estimator.leads(ours, ours[::-1]).values():
        assert lead.low < lead.value == pytest.approx(0)
        assert not lead.excludes_zero
    forth, back = estimator.leads(ours, theirs[:2]), estimator.leads(theirs[:2], ours)
    for name, lead in forth.items():
        assert lead.low <= lead.value <= lead.high
        assert (lead.low, lead.high) == pytest.approx((-back[name].high, -back[name].low))


def test_a_track_of_equal_entries_is_seldom_told_apart_anywhere():
    scenario, rng = Scenario("5 and 10 beside 100", "unknown", "", agreement=0), np.random.default_rng(0)
    split, told = scenario.split, 0
    for _ in range(40):
        hits = scenario.draw(np.full((8, 8), 0.7), rng)
        entries = [SimpleNamespace(runs=list(split.targets ^ ~own)) for own in hits]
        told += not all(standing.ties_with_leader for standing in _standings(entries, split.benchmark)[1:])
    assert told <= 4


@pytest.mark.parametrize("sizes", ["1 each", "3 each", "5 and 10 beside 100"])
def test_a_probe_that_guesses_is_seldom_said_to_prefer_any_cue(sizes):
    split, rng = Scenario(sizes, "unknown", "").split, np.random.default_rng(0)
    probes = [Preference.from_predictions({1: rng.integers(2, size=len(split))}, split) for _ in range(60)]
    assert sum(any(lead.excludes_zero for lead in probe.leads.values()) for probe in probes) <= 3
