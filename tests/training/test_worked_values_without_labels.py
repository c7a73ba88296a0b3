"""XRM, uLA, AFR and SELF against values worked out by hand, and against ERM on a toy."""

import math
from math import exp, log

import numpy as np
import pytest
import torch
from torch import nn

from multiceleba import UserError
from multiceleba.benchmark import store
from multiceleba.datasets import published
from reference_training import methods, train
from reference_training.config.resolve import resolve
from reference_training.engine.context import Context
from reference_training.engine.loop import Loop
from reference_training.engine.rules import RULES
from reference_training.methods.afr import AFR
from reference_training.methods.self import SELF
from reference_training.methods.ula import ULA
from reference_training.methods.xrm import XRM
from reference_training.parts.twins import Twins
from reference_training.runs.label_use import label_use
from reference_training.sweeps.plan import Variant
from tests.brief_settings import BRIEF
from tests.training.rig import PLAIN_SGD, close, identity_head

FOUR = ["xrm", "ula", "afr", "self"]
TINY = {"benchmark": "toy", "model": "mlp", "resolution": 8, "steps": 6, "batch_size": 16}


class Constant(nn.Module):
    def __init__(self, probabilities):
        super().__init__()
        self.logits = torch.tensor(probabilities).log()

    def forward(self, _):
        return self.logits


def part(y, x):
    return {"y": y, "biases": [y], "x": x}


def test_twins_learn_from_their_own_images_and_relabel_the_others(rig):
    first = Constant([[0.5, 0.3, 0.2], [0.25, 0.5, 0.25], [0.8, 0.1, 0.1]])
    second = Constant([[0.2, 0.2, 0.6], [0.2, 0.2, 0.6], [0.3, 0.4, 0.3]])
    twins = Twins(first, second, torch.tensor([True, True, False]), torch.tensor([0, 0, 1]))
    # The chances are (3 * 0.6 - 1) / 2 = 0.4 twice, and (3 * 0.8 - 1) / 2 = 0.7.
    rig.give(torch, "rand_like", [torch.tensor([0.39, 0.41, 0.69]), torch.ones(3)])
    close(twins.loss(None, torch.arange(3)), -(log(0.5) + log(0.25)) / 2 - log(0.4))
    assert twins.labels.tolist() == [2, 0, 0]
    close(twins.loss(None, torch.arange(3)), -log(0.2) - (log(0.25) + log(0.3)) / 2)


def test_xrm_keeps_the_pair_that_changed_most_of_those_that_divide_every_class(rig):
    y, x = [0, 0, 1, 1], np.zeros((4, 2))
    method = rig.start(XRM, y, x=x, val=part(y, x))
    method.frozen_features = (None, None)

    def pair(first, second, labels):
        return Twins(
            *(Constant(np.eye(2)[c] + 1) for c in (first, second)), torch.ones(4), torch.tensor(labels)
        )

    method.pairs = [
        pair([1, 0, 0, 1], y, [1, 0, 1, 1]),
        pair([0, 1, 1, 1], [0, 0, 1, 0], [0, 1, 1, 0]),
        pair([1, 1, 0, 1], y, [1, 1, 0, 1]),
    ]
    environments, method.val_environments = method.best_environments()
    assert environments.tolist() == [False, True, False, True]
    assert method.inferred_groups().tolist() == [0, 2, 1, 3]
    assert dict(method.context.logged) == {"twin rate": 3e-5, "changed labels": 0.5}


def test_ula_counts_softly_and_looks_up_by_the_proxys_class(rig):
    y, x = [0, 1, 1], np.zeros((3, 2))
    method = rig.start(ULA, y, x=x, val=part(y, x), strength=2, temperature=0.5, memory=0.9)
    identity_head(method.model)
    # At this temperature, the odds are squared: the beliefs are (0.9, 0.1), (0.8, 0.2) and (0.2, 0.8).
    proxy = torch.tensor([[3.0, 1], [2, 1], [1, 2]]).log()
    method.fitted_proxy = lambda: [proxy, proxy]
    next(method.stages())
    loss = method.loss(method.data.batch(np.arange(3), 0))
    close(method.joint, np.array([[0.9, 1.0], [0.1, 1.0]]) / 3)
    close(loss, -(log(0.81 / 1.81) + log(1 / 1.81) + log(1 / 1.01)) / 3)
    method.loss(method.data.batch(np.array([0]), 1))
    close(method.joint, [[0.36, 0.3], [0.04, 0.3]])
    assert method.inferred_groups().tolist() == [0, 1, 3]
    assert method.loss(method.data.batch(np.array([0]), 0)) < 1e-6  # Class 1 has not been seen.


def test_afr_weighs_by_belief_and_class_size_and_takes_clipped_steps(rig):
    y, x = [0, 0, 1], np.log([[0.9, 0.1], [0.4, 0.6], [0.5, 0.5]]) + 10
    method = rig.start(AFR, y, x=x, focus=2, anchoring=3, head_lr=0.1)
    identity_head(method.model)
    method.prepare_head(np.arange(3))
    weights = np.array([exp(-1.8) / 2, exp(-0.8) / 2, exp(-1)])
    weights /= weights.sum()
    close(method.held_weights, weights)
    close(method.head_step(None), -weights @ np.log([0.9, 0.4, 0.5]))
    # The gradient is longer than 1, so the step's length is the rate.
    losses = nn.functional.cross_entropy(
        method.model(torch.tensor(x).float()), torch.tensor(y), reduction="none"
    )
    close(method.head_step(None), weights @ losses.detach().numpy() + 3 * 0.1**2)


def test_afr_trains_its_two_stages_on_different_images(rig):
    method = rig.start(AFR, np.arange(20) % 2, x=np.arange(40).reshape(20, 2), batch_size=4)
    first, _ = method.stages()
    held = (method.held_features[:, 0] / 2).tolist()
    assert len(held) == 4
    assert sorted([*np.unique(rig.drawn(first.sampler, 20)), *held]) == list(range(20))


def test_self_ranks_its_pool_by_divergence_from_the_early_model(rig):
    # The early model gives (0.5, 0.5). KL(early || final) is 0.02, 0.51 and 0.22; row 3 is not in the pool.
    y, x = [0, 1, 0, 1], np.log([[0.6, 0.4], [0.1, 0.9], [0.8, 0.2], [0.99, 0.01]])
    method = rig.start(SELF, y, x=x, val=part(y, x), disagreements=2)
    identity_head(method.model)
    method.early.head.load_state_dict({"weight": torch.zeros(2, 2), "bias": torch.zeros(2)})
    method.fitted_validation_rows = lambda: np.array([2, 0, 1])
    rows, features = method.most_disputed()
    assert rows.tolist() == [1, 2]
    close(features, x[[1, 2]])


def test_self_keeps_the_early_state_and_goes_on_from_the_final_layer(rig):
    y, x = [0, 1], np.eye(2)
    options = PLAIN_SGD | {"steps": 4, "early_share": 0.25, "head_steps": 1, "head_lr": 0.5}
    method = rig.start(SELF, y, x=x, val=part(y, x), **options)
    rig.step(method, [0, 1])
    after_one = method.model.head.weight.detach().clone()
    rig.step(method, [0, 1], step=1)
    close(method.early.head.weight, after_one)
    identity_head(method.model)
    method.tune_head(np.array([0]), torch.tensor([[1.0, 0]]))
    move = 0.5 / (1 + math.e)
    close(method.model.head.weight, [[1 + move, 0], [-move, 1]])


@pytest.mark.usefixtures("quick_reports")
@pytest.mark.parametrize("select", ["accuracy", "last"])
def test_self_is_judged_only_on_the_half_that_it_did_not_train_on(rig, monkeypatch, tiny_root, select):
    tuned = rig.watch(SELF, "tune_head", lambda _, method, rows, features: rows)
    monkeypatch.setattr(SELF, "judged_by", "accuracy")
    run = train("self", "features", root=tiny_root, select=select, head_steps=20, **TINY)
    classes = np.genfromtxt(f"{run.folder}/predictions-val.csv", delimiter=",", names=True)["prediction"]
    others = np.delete(classes == store.load("toy", tiny_root).split("val").targets, tuned[0])
    assert len(others) == len(tuned[0]) == 35
    assert run.standing.chosen.score == pytest.approx(100 * others.mean())


def test_a_rule_that_is_left_no_rows_is_refused(tiny_root):
    val = store.load("toy", tiny_root).split("val")
    with pytest.raises(UserError, match="trains on all"):
        RULES["worst"].on(val, left_out=np.arange(len(val)))


@pytest.mark.usefixtures("quick_reports")
@pytest.mark.parametrize("name", FOUR)
def test_each_is_marked_with_the_labels_that_it_read(tiny_root, tmp_path, name):
    train(name, "features", root=tiny_root, out=tmp_path / "run", **TINY, **BRIEF[name])
    assert label_use(tmp_path / "run", "unbiased", None) == {
        "bias_labels": (),
        "validation_labels": name in ("afr", "self"),
        "trains_on_validation": name == "self",
    }


@pytest.mark.parametrize("name", ["xrm", "ula"])
def test_no_data_sets_preset_makes_them_select_by_bias_labels(name):
    kind = methods.find(name)
    assert not RULES[kind.judged_by].reads_bias_labels
    for data_set in (None, *published.summaries()):
        for preset in ("paper", "quick", "sprint", "features"):
            assert not RULES[resolve(kind, preset, {}, data_set)[0].select].reads_bias_labels


@pytest.mark.parametrize("name", [*FOUR, "jtt", "lff", "eiil", "cnc"])
def test_eight_trials_on_features_vary_each_of_a_methods_searched_settings(name):
    trials = Variant(name).trials("features", {}, 8)
    assert len(trials) == 8
    assert trials[1].keys() - {"lr", "weight_decay", "frozen"}
    assert not Variant(name).unreached("features", {}, 8, None)


def shortcut_features(rng, count, guiding):
    """Three classes. The shortcut is four times as strong as the true cue."""
    y = np.arange(count) % 3
    bias = np.where(rng.random(count) < guiding, y, (y + rng.integers(1, 3, count)) % 3)
    x = np.hstack([np.eye(3)[y] + rng.normal(0, 0.3, (count, 3)), 4 * np.eye(3)[bias]])
    return {"y": y, "biases": [bias], "x": torch.tensor(x, dtype=torch.float32)}


@pytest.mark.parametrize("name", FOUR)
def test_each_beats_erm_on_features_with_a_shortcut(rig, name):
    rng = np.random.default_rng(0)
    training, val, test = (shortcut_features(rng, 1500, guiding) for guiding in (0.97, 1 / 3, 1 / 3))
    rig.give(Context, "frozen_features", [(training["x"], val["x"])])
    shared = {
        "lr": 0.02,
        "weight_decay": 0.01,
        "steps": 100,
        "eval_every": 50,
        "batch_size": 128,
        "schedule": "cosine",
    }
    own = {
        "xrm": {"twin_steps": 50, "twin_rates": (0.01,)},
        "ula": {"proxy_epochs": 3, "proxy_lr": 0.01, "memory": 0.9},
        "afr": {"focus": 8, "head_steps": 100, "head_lr": 0.05},
        "self": {"head_steps": 50},
    }

    def accuracy(name):
        method = rig.start(methods.find(name), **training, val=val, **shared, **own.get(name, {}))
        split = method.context.feed._split("val")
        model = Loop(method, method.context, split, lambda *_: None).fit()
        return 100 * np.mean(model(test["x"]).argmax(dim=1).numpy() == test["y"])

    assert accuracy(name) > accuracy("erm") + 15
