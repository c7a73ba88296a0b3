import numpy as np
import pandas as pd
import pytest

from multiceleba.inspection.reliance import scan
from multiceleba.inspection.slices import worst_slices
from tests.inspection.simulated import crowd, drawn, split_of


def label(split, name):
    return split.rows[f"label:{name}"].to_numpy()


def found(split, classes):
    return {r.attribute.name: r for r in scan(split, classes) if r.is_found}


def holds(estimate, truth, within):
    return estimate.low < truth < estimate.high and abs(estimate.value - truth) < within


@pytest.mark.parametrize("size", [30, -30])
def test_a_planted_reliance_is_found_with_its_size_and_alone(size):
    rng = np.random.default_rng(0)
    split = crowd(rng, 2000, 4, [0.3] * 38)
    # Every attribute goes with the class and with `first`, so a plain comparison would report them all.
    chances = 0.3 + 0.25 * split.targets + 0.15 * label(split, "first") + size / 100 * label(split, "a7")
    reliances = found(split, drawn(rng, chances))
    assert list(reliances) == ["a7", "first"]
    assert holds(reliances["a7"].difference, size, within=3)


def test_the_value_is_the_slope_of_a_regression_within_strata():
    rng = np.random.default_rng(1)
    split = crowd(rng, 30, 3, [0.3, 0.3])
    classes = drawn(rng, 0.2 + 0.6 * split.targets)
    strata = pd.get_dummies(split.cells).to_numpy(float)
    slope = np.linalg.lstsq(np.c_[label(split, "a0"), strata], 100.0 * classes, rcond=None)[0][0]
    (reliance,) = (r for r in scan(split, classes) if r.attribute.name == "a0")
    assert reliance.difference.value == pytest.approx(slope)
    assert reliance.share_with - reliance.share_without == pytest.approx(slope)


@pytest.mark.parametrize(
    ("people", "photos", "rates"),
    [(700, 1, [0.4] * 38), (25, 10, [0.4] * 8), (150, 6, np.geomspace(0.005, 0.4, 8))],
    ids=["forty attributes", "few people", "rare attributes"],
)
def test_a_model_with_no_reliance_gets_no_report_in_95_of_100(people, photos, rates):
    rng, reports = np.random.default_rng(2), 0
    for _ in range(5):
        split = crowd(rng, people, photos, rates)
        for _ in range(20):
            # Each person is easy or hard in all of their photos.
            logits = 3 * split.targets - 1.5 + 2 * rng.normal(size=people)[split.people]
            reports += bool(found(split, drawn(rng, 1 / (1 + np.exp(-logits)))))
    assert reports <= 5


def test_many_photos_of_three_people_prove_nothing():
    rng = np.random.default_rng(3)
    people = np.repeat(np.arange(100), 30)
    targets, hat = people % 2, np.isin(people, [0, 2, 4]).astype(int)
    classes = np.where(hat, 1, drawn(rng, 0.2 + 0.6 * targets))
    assert list(found(split_of(targets, {"hat": hat}), classes)) == ["hat"]
    split = split_of(targets, {"hat": hat}, people=people)
    assert (found(split, classes), worst_slices(split, classes)) == ({}, [])


def test_an_echo_fades_when_the_first_finding_is_held_fixed():
    rng = np.random.default_rng(4)
    targets, cause = rng.integers(2, size=(2, 4000))
    split = split_of(targets, {"echo": drawn(rng, 0.2 + 0.6 * cause), "cause": cause})
    first, second = scan(split, drawn(rng, 0.1 + 0.3 * targets + 0.5 * cause))
    assert (first.attribute.name, first.beyond_first) == ("cause", None)
    assert holds(second.difference, 30, within=3)
    assert holds(second.beyond_first, 0, within=3)


def test_the_one_value_that_draws_one_class_is_named_among_many():
    rng = np.random.default_rng(5)
    targets, site, other = rng.integers([[12], [30], [30]], size=(3, 9000))
    classes = np.where(rng.random(9000) < 0.7, targets, rng.integers(12, size=9000))
    classes[(site == 17) & (rng.random(9000) < 0.48)] = 4
    (reliance,) = found(split_of(targets, {"other": other, "site": site}), classes).values()
    assert (reliance.attribute.name, reliance.having, reliance.predicted) == ("site", 17, 4)
    assert holds(reliance.difference, 48 * 11 / 12, within=6)


def test_unknown_labels_are_neither_a_value_nor_a_stratum():
    rng = np.random.default_rng(6)
    targets, bias, hat = rng.integers(2, size=(3, 8000))
    classes = drawn(rng, 0.1 + 0.2 * targets + 0.4 * bias + 0.25 * hat)
    labels = {
        "bias": np.where(rng.random(8000) < 0.5, -1, bias),
        "twin": drawn(rng, 0.1 + 0.8 * bias),
        "hat": np.where(rng.random(8000) < 0.3, -1, hat),
        "never known": np.full(8000, -1),
        "constant": np.zeros(8000, int),
    }
    split = split_of(targets, labels, ["bias"])
    reliances = {r.attribute.name: r.difference for r in scan(split, classes)}
    assert list(reliances) == ["bias", "hat", "twin"]
    assert all(holds(reliances[name], size, 5) for name, size in {"bias": 40, "hat": 25, "twin": 0}.items())
    assert all(0 <= part.having <= 1 for part in worst_slices(split, classes))


def test_the_worst_slice_is_the_planted_one_and_not_a_small_unlucky_one():
    rng = np.random.default_rng(7)
    split = crowd(rng, 1500, 4, [0.3, 0.3, *[0.01] * 20])
    right = rng.random(len(split)) < 0.7
    assert worst_slices(split, np.where(right, split.targets, 1 - split.targets)) == []
    planted = (split.cells == 5) & (label(split, "a0") == 1)
    right &= ~planted | (rng.random(len(split)) < 0.4)
    worst = worst_slices(split, np.where(right, split.targets, 1 - split.targets))[0]
    assert (worst.whole, worst.rows.tolist()) == (split.grouping.meaning(5), np.flatnonzero(planted).tolist())
    assert worst.accuracy.value == pytest.approx(100 * right[planted].mean())
    assert worst.whole_accuracy == pytest.approx(100 * right[split.cells == 5].mean())
