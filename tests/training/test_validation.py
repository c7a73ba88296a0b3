"""Validating on a draw: what it costs, what it estimates, and what it chooses."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.selection_draw import simulate
from multiceleba.scoring.metrics import point_metrics
from reference_training import Method, train
from reference_training.data.split import Examples
from reference_training.engine import loop
from reference_training.engine.checkpoint import Progress
from reference_training.engine.rules import RULES
from reference_training.engine.validation import Validation
from reference_training.networks.folding import can_fold, folded
from tests.training.rig import cells, identity_head

TINY = {"benchmark": "toy", "model": "mlp", "resolution": 8, "steps": 12, "eval_every": 4, "batch_size": 16}


def test_a_draw_caps_the_large_cells_and_lies_within_a_larger_one(toy):
    val = toy.split("val")
    judge = RULES["worst"].on(val)
    small, large = judge.draw(8 * 20, seed=0), judge.draw(8 * 50, seed=0)
    assert np.bincount(val.cells[small]).tolist() == np.minimum(val.cell_sizes, 20).tolist()
    assert set(small) < set(large)


@pytest.mark.parametrize("select", ["worst", "worst-class"])
def test_the_history_estimates_the_whole_splits_metrics(rig, select):
    y, biases = cells(3000, 6000, 400, 600)
    right = np.random.default_rng(0).random(len(y)) < np.where(y == biases[0], 0.9, 0.4) - 0.2 * y
    classes, estimates = np.where(right, y, 1 - y), []
    val = {"y": y, "biases": biases, "x": np.eye(2)[classes]}
    method = rig.start(Method, [0, 1], x=np.eye(2), val=val, select=select, eval_images=800)
    identity_head(method.model)
    split = method.context.feed._split("val")
    for seed in range(60):
        object.__setattr__(method.context.config, "seed", seed)
        (validation := Validation(method.context, split)).prepare(method.inferred_groups)
        estimates.append(validation.consider(method.model, Progress())[0])
    assert validation.images == 800
    found = pd.DataFrame(estimates)
    for name, value in point_metrics(classes, split).items():
        assert abs(found[name].mean() - value) < 3.5 * found[name].sem(), name


@pytest.mark.usefixtures("quick_reports")
@pytest.mark.parametrize("eval_images", [None, 40])
def test_no_weights_see_an_image_twice_and_only_the_winner_need_see_all(
    toy, toy_root, monkeypatch, eval_images
):
    seen, outputs, count = Counter(), Examples.outputs, len(toy.split("val"))

    def watched(self, model, rows=None, **_):
        if rows is not None:
            seen.update((model.head.weight.sum().item(), row) for row in rows)
        return outputs(self, model, rows=rows)

    monkeypatch.setattr(Examples, "outputs", watched)
    run = train("upsampling", "quick", root=toy_root, eval_images=eval_images, **TINY)
    *losers, winner = sorted(Counter(weights for weights, _ in seen).values())
    assert (max(seen.values()), winner, len(losers)) == (1, count, 4)
    assert max(losers) <= 160 if eval_images else min(losers) == count
    assert run.selection.chosen.score == run.val["worst"]
    assert run.selection.chosen.step == run.selected_step


@pytest.mark.usefixtures("quick_reports")
def test_a_resumed_run_with_a_draw_ends_as_an_unbroken_one(toy_root, monkeypatch):
    def interrupt(row):
        if row["step"] == 12:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    settings = {"root": toy_root, "eval_images": 40, "lr": 0.003, **TINY}
    with pytest.raises(KeyboardInterrupt):
        train("upsampling", "quick", out="broken", log_to=interrupt, **settings)
    runs = [train("upsampling", "quick", out=out, **settings) for out in ("broken", "whole")]
    for name in ("model.safetensors", "predictions-val.csv", "metrics.csv", "scores.json"):
        assert len({Path(run, name).read_bytes() for run in runs}) == 1, name


def test_the_choice_is_about_as_good_as_on_the_whole_split():

    found = simulate(runs=40).mean()
    assert found["draw: images"] < 0.05 * found["whole: images"]
    assert found["whole: worst"] - found["draw: worst"] < 1
    assert found["whole: unbiased"] - found["draw: unbiased"] < 0.5


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_a_folded_resnet_computes_the_same_and_leaves_the_original(rig, toy, bfloat16, tolerance):
    method = rig.start_on(Method, toy, pretrained=False, resolution=16, batch_size=8)
    model, rows = method.model, np.arange(8)
    model(method.data.batch(rows, 0).images)  # Batch norm gets statistics of its own.
    model.mixed_precision = bfloat16
    with torch.no_grad():
        wanted = model.eval().features(method.data._inputs.fetch(rows))
    found = method.data.outputs(model.train(), features=True, rows=rows)
    assert (found - wanted).norm() < tolerance * wanted.norm()
    norms = [
        sum(isinstance(m, torch.nn.BatchNorm2d) for m in net.modules()) for net in (model, folded(model))
    ]
    assert (norms, model.training) == ([20, 0], True)
    model.backbone.bn1.register_forward_hook(print)
    assert not can_fold(model)
