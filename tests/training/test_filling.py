"""Filling in the bias labels that a method needs."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.few_labels import with_few_labels
from multiceleba import UserError
from multiceleba.benchmark import store
from multiceleba.benchmark.groups import UNKNOWN
from reference_training import methods, train
from reference_training.config.schema import Config
from reference_training.data.filling import _PENALTY, _probe_scores, filled_in
from reference_training.runs.labelling import planned_labels
from reference_training.runs.submission import describe_runs
from tests.benchmark.test_unknown_labels import every_third, hidden
from tests.scoring.test_many_cells import benchmark_of

TINY = {
    "benchmark": "toy",
    "model": "mlp",
    "pretrained": False,
    "resolution": 8,
    "steps": 2,
    "batch_size": 16,
}


def biased_beside_balanced(counts, signal, size=3000, labelled=400):
    """Features that show each bias. In the first split a bias follows the class nine times in ten."""
    rng = np.random.default_rng(0)
    splits, classes = np.arange(size + labelled) >= size, rng.integers(2, size=size + labelled)
    follows = ~splits & (rng.random((len(counts), len(classes))) < 0.9)
    truth = np.where(follows, classes, rng.integers(counts, size=(len(classes), len(counts))).T).T
    features = rng.normal(size=(len(classes), 40))
    for values in (classes, *truth.T):
        features += signal * rng.normal(size=(values.max() + 1, 40))[values]
    return features, classes, truth, splits.astype(int)


def test_plain_values_are_recovered_even_if_no_image_has_two_labels():
    features, classes, truth, splits = biased_beside_balanced([2, 5], signal=1)
    is_known = (splits == 1)[:, None] & (np.arange(len(truth))[:, None] % 2 == [0, 1])
    given = np.where(is_known, truth, UNKNOWN)
    given[0, 0] = truth[0, 0] = 1 - truth[0, 0]  # A known label stays, however wrong it looks.
    guesses = filled_in(features, classes, given, splits, np.ones(len(truth)))
    assert (guesses == truth).mean() > 0.99
    assert np.array_equal(guesses[given != UNKNOWN], truth[given != UNKNOWN])


def test_the_class_counts_as_evidence_only_where_the_bias_follows_it():
    features, classes, truth, splits = biased_beside_balanced([2], signal=0.2, labelled=1500)
    is_known = np.arange(len(truth)) >= 4000
    guesses = filled_in(
        features, classes, np.where(is_known[:, None], truth, UNKNOWN), splits, np.ones(len(truth))
    )
    is_right, is_guiding = (guesses == truth)[:, 0], truth[:, 0] == classes
    assert is_right[splits == 0].mean() > is_right[(splits == 1) & ~is_known].mean() + 0.05
    assert is_right[(splits == 0) & ~is_guiding].mean() > 0.4
    assert (guesses[:, 0] == classes)[splits == 1].mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("count", [12, 60])
def test_a_labelled_image_is_scored_by_a_ridge_fit_without_it(count):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(count, 20)), np.eye(3, dtype=bool)[np.arange(count) % 3]
    x, y = features - features.mean(axis=0), labels - labels.mean(axis=0)
    probe = np.linalg.solve(x[1:].T @ x[1:] + _PENALTY * 20 * np.eye(20), x[1:].T @ y[1:])
    assert _probe_scores(features, labels)[0] == pytest.approx(x[0] @ probe)


def test_one_label_is_enough_to_go_on():
    values = np.array([[3], [UNKNOWN], [UNKNOWN]])
    assert (
        filled_in(np.zeros((3, 4)), np.array([0, 1, 0]), values, np.zeros(3, int), np.ones(3)).tolist()
        == [[3]] * 3
    )


@pytest.mark.parametrize(
    ("method", "where", "filled", "known"),
    [
        ("erm", "split < 2", None, None),
        ("groupdro", "split > 0", None, None),
        ("groupdro", "split == 0", {"train": 400}, {"val": 400}),
        ("groupdro", "split == 0 and index % 2 == 0", {"train": 200}, {"train": 200}),
        ("groupdro", "split == 0 and index % 10 > 0", {"train": 360}, {"train": 40, "val": 400}),
        ("dfr-val", "split < 2 and index % 2 == 0", {"val": 200}, {"val": 200}),
    ],
)
def test_validations_labels_are_used_only_if_trainings_are_too_few(method, where, filled, known):
    benchmark = hidden(benchmark_of((2, 2), 100), lambda table: table.eval(where))
    plan = planned_labels(methods.find(method)(), Config(), benchmark)
    assert (plan and plan.filled, plan and plan.known) == (filled, known)


def test_tests_labels_are_never_used():
    benchmark = hidden(benchmark_of((2, 2), 5), lambda table: table["split"] < 2)
    with pytest.raises(UserError, match="no label of b1 in train"):
        planned_labels(methods.find("groupdro")(), Config(), benchmark)


def test_a_run_and_its_entry_say_that_a_model_labelled_it(tiny_root, quick_reports):
    few = with_few_labels(store.load("toy", tiny_root), labelled=40, seed=0)
    store.save(few, None)
    run = train(
        "recommended", "quick", out="run", **TINY | {"benchmark": few.record.name}, label_resolution=12
    )
    described, _ = describe_runs([Path(run)], few.record)
    assert described["model_labels"] == (
        f"{len(few.split('train'))} train images, from the labels of 40 val images and the features of mlp "
        "at 12 pixels"
    )
    assert (described["trains_on_validation"], described["bias_labels"]) == (True, ())
    assert (run.val.settings[0].unlabelled, run.test.settings[0].unlabelled) == (30, 0)


@pytest.mark.parametrize(
    ("method", "where"),
    [
        ("erm", lambda table: table["split"] < 2),
        ("dfr", every_third),
        ("moo", lambda table: table["split"] == 1),
    ],
)
def test_the_defaults_work_whichever_labels_are_unknown(method, where, tiny_root, quick_reports):
    source = store.load("toy", tiny_root)
    store.save(hidden(source, where, [bias.column for bias in source.grouping().biases]), None)
    cheap = {"fits": 1, "tune_class_weights": False} if method == "dfr" else {}
    assert {"worst", "accuracy"} <= train(method, "quick", out="run", **TINY, **cheap).val.metrics.keys()
