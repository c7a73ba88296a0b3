"""The method without bias labels, and its probe."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from multiceleba import UserError
from reference_training import Method, methods, train
from reference_training.engine.context import Context
from reference_training.methods.probe_adjustment import ProbeAdjustment
from reference_training.parts.linear_fit import level_classes
from reference_training.parts.shortcut_probe import fitted_logits, shortcut_log_priors
from tests.training.rig import PLAIN_SGD, close


def planted(count, agreement, seed):
    """Two loud biases that each agree with the class so often, and a quiet cue that nearly always does."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    biases = np.where(rng.random((2, count)) < agreement, y, 1 - y)
    loud = np.repeat(2 * biases.T - 1, 8, axis=1) + rng.normal(0, 0.5, (count, 16))
    return {"y": y, "biases": list(biases), "x": np.c_[loud, 2 * y - 1 + rng.normal(0, 0.7, count)]}


def started(rig, kind, data, val, **settings):
    rig.give(Context, "frozen_features", [(torch.tensor(data["x"], dtype=torch.float32), None)])
    return rig.start(kind, **data, val=val, **PLAIN_SGD | settings)


def test_the_fit_is_weighted_logistic_regression():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(60, 4)), rng.integers(3, size=60), rng.random(60)
    theirs = LogisticRegression(alpha=2 * 0.05 * weights.sum(), tol=1e-8).fit(x, y, weights)
    ours = fitted_logits(*map(torch.tensor, (x, y, weights)), classes=3, decay=0.05)
    close(ours.softmax(dim=1), theirs.predict_proba(x), 1e-3)


def test_the_priors_are_the_weighted_shares_of_the_classes_within_a_plain_bias():
    bias, y = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]]).repeat_interleave(150, dim=1)
    weights = torch.tensor([9.0, 1.0, 2.0, 8.0]).repeat_interleave(150)
    torch.manual_seed(0)
    priors = shortcut_log_priors(bias[:, None].float(), y, weights, 2, decay=1).exp()
    close(priors[:, 1], np.repeat([0.1, 0.8], 300), 0.03)


def test_the_probe_cannot_learn_images_by_heart():
    torch.manual_seed(0)
    priors = shortcut_log_priors(torch.randn(300, 600), torch.arange(300) % 2, torch.ones(300), 2, 0.01)
    assert (priors.argmax(dim=1) == torch.arange(300) % 2).float().mean() < 0.6


def test_levelling_gives_the_intercepts_of_a_balanced_logistic_regression():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 200, p=[0.7, 0.2, 0.1])
    x = rng.normal(size=(200, 3)) + np.eye(3)[y]
    theirs = LogisticRegression(class_weight="balanced", tol=1e-8).fit(x, y)
    layer = torch.nn.Linear(3, 3).double()
    layer.load_state_dict({"weight": torch.tensor(theirs.coef_), "bias": torch.tensor([2.0, -1, 0])})
    level_classes(layer, torch.tensor(x), torch.tensor(y))
    close(layer(torch.tensor(x)).softmax(dim=1), theirs.predict_proba(x), 1e-4)


def test_draws_and_offsets_together_cancel_the_prior_by_each_heads_strength(rig):
    method = rig.start(
        ProbeAdjustment, [0, 0, 1], x=np.zeros((3, 2)), strengths=(1, 2), tempering=0.5, zoom_after=0
    )
    method.log_priors = torch.tensor([[0.8, 0.2], [0.2, 0.8], [0.2, 0.8]]).log()
    for head in method.heads:
        head.bias.data.zero_()
    # Odds of 4 to 1 become 4^0.5 and 4^1.5 to 1.
    close(rig.step(method, [0, 1]), -np.log([2 / 3, 1 / 3, 8 / 9, 1 / 9]).mean())
    # Each class has the same share at first. Then a quarter of the belief doubles the draws.
    close(np.bincount(rig.drawn(method.sampler(), 20).ravel()) / (20 * 512), [0.2, 0.4, 0.4], 0.02)


@pytest.mark.parametrize(("tolerance", "wanted"), [(0, 1), (12, 1), (13, 2), (50, 3)])
def test_the_strongest_head_near_the_best_mean_over_classes_is_chosen(rig, tolerance, wanted):
    y = [0, 0, 0, 0, 1]
    val = {"y": y, "biases": [y], "x": np.arange(5.0)[:, None]}
    method = rig.start(
        ProbeAdjustment, **val, val=val, strengths=(3, 1, 2), tolerance=tolerance, zoom_after=0
    )
    for head, threshold in zip(method.heads, (9, 3.5, 2.5), strict=True):  # They score 50, 100 and 87.5.
        head.load_state_dict({"weight": torch.tensor([[0.0], [1]]), "bias": torch.tensor([threshold, 0.0])})
    assert method.strengths[method.choose()] == wanted


def test_it_beats_erm_on_two_planted_biases_and_shows_the_images_that_conflict(rig):
    data, val, test = planted(3000, 0.95, 0), planted(500, 0.6, 1), planted(4000, 0.5, 2)
    conflicts = sum(bias != test["y"] for bias in test["biases"])
    accuracy = {}
    for kind, own in ((Method, {}), (ProbeAdjustment, {"zoom_after": 0})):
        method = started(rig, kind, data, val, steps=200, batch_size=128, select="last", **own)
        for stage in method.stages():
            rig.train(method, rig.drawn(stage.sampler, stage.steps))
        hits = method.model(torch.tensor(test["x"]).float()).argmax(dim=1).numpy() == test["y"]
        accuracy[kind] = np.array([hits.mean(), hits[conflicts == 2].mean()])
    assert (accuracy[ProbeAdjustment] > accuracy[Method] + [0.1, 0.4]).all()
    groups = method.contact_sheet()
    assert sorted(np.concatenate(list(groups.values()))) == list(range(3000))
    for (target, description), rows in groups.items():
        assert (data["y"][rows] == target).all()
        conflicting = np.any([bias[rows[:8]] != target for bias in data["biases"]], axis=0)
        assert (conflicting == (description == "goes against them")).all()


@pytest.mark.parametrize(("select", "offered"), [("last", 1), ("worst", 5)])
def test_another_rule_of_selection_is_shown_every_head(rig, select, offered):
    method = started(
        rig, ProbeAdjustment, planted(60, 0.8, 0), planted(60, 0.5, 1), select=select, zoom_after=0
    )
    assert sum(stage.selects for stage in method.stages()) == offered


def test_a_run_reads_no_bias_label_and_leaves_a_contact_sheet(toy_root, quick_reports):
    options = {"benchmark": "toy", "model": "mlp", "resolution": 8, "steps": 4, "root": toy_root}
    run = train("recommended-unlabelled", "quick", **options)
    assert methods.find("recommended-unlabelled") is ProbeAdjustment
    assert not run.selection.reads_bias_labels
    assert not run.standing.reads_bias_labels
    with Image.open(Path(run.folder, "inferred-groups.png")) as sheet:
        assert sheet.height > 4 * 96
    with pytest.raises(UserError, match="strengths"):
        train("recommended-unlabelled", "quick", strengths=(), **options)
