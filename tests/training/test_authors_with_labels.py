"""The methods that use bias labels, against the output of their reference code."""

from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reference_training.methods import dfr, end, lisa
from reference_training.methods.dfr_val import DFRValidation
from reference_training.methods.groupdro import GroupDRO
from reference_training.methods.moo import MOO
from reference_training.parts import sparse_head
from tests.training.authors import each_case, load, network, start
from tests.training.rig import close, tiny_backbone


@each_case("groupdro")
def test_groupdro_equals_the_authors_code(rig, case):
    method, inputs = start(rig, GroupDRO, case), case.inputs
    final, losses, weights = load(network(method.model), inputs["init"]), [], []
    ours = method.groups.labels[np.unique(inputs["group"], return_index=True)[1]]
    for rows in inputs["batches"]:
        losses.append(rig.step(method, rows))
        weights.append(np.array(list(method.group_weights().values()))[ours])
    # The authors' figure also holds the adjustment, which has no gradient.
    margins = np.array(weights) @ (case.settings["adjustment"] / np.bincount(inputs["group"]) ** 0.5)
    name = "loss_with_margins" if margins.any() else "loss"
    close({name: losses + margins, "weights": weights, "final": final}, case.expected)


def follow_rule(rig, case):
    method, weights = start(rig, MOO, case), []
    final = load(network(method.model), case.inputs["init"])
    losses = rig.watch(method.weighting, "apply_rule", lambda _, losses: losses.values)
    for rows in case.inputs["batches"]:
        rig.step(method, rows)
        weights.append([method.group_weights()[group] for group in ("GG", "GC", "CG", "CC")])
    return {"group_losses": losses, "weights": weights, "final": final}


@each_case("gradnorm")
def test_gradnorm_equals_the_code_of_libmtls_authors(rig, case):
    close(follow_rule(rig, case), case.expected)


@each_case("moco")
def test_moco_equals_the_code_of_libmtls_authors(rig, case):
    close(follow_rule(rig, case), case.expected)


@each_case("end")
def test_end_equals_the_authors_code(rig, case):
    method, terms = start(rig, end.EnD, case), rig.watch(end, "end_terms")
    final = load(network(method.model), case.inputs["init"])
    close({"loss": rig.train(method, case.inputs["batches"]), "terms": terms, "final": final}, case.expected)


@each_case("lisa")
def test_lisa_equals_the_authors_code(rig, case):
    inputs, is_cutmix = case.inputs, case.settings["mixing"] == "cutmix"
    width, pixels = np.shape(inputs["init"]["w1"])
    images = np.reshape(inputs["x"], (-1, *inputs["image_shape"]))
    method = start(rig, lisa.LISA, case, x=images, backbone=lambda name: tiny_backbone(pixels, width))
    final, losses = load(network(method.model), inputs["init"]), []
    labels = rig.watch(torch.nn.functional, "cross_entropy", lambda _, logits, labels: labels[:, 1])
    for step in inputs["steps"]:
        firsts, seconds = ([0, 2], [1, 3]) if step["same_class"] else ([0, 1], [2, 3])
        shares = torch.tensor(step["shares"]).flatten()
        if is_cutmix:  # Ours draws for every group, and a pair takes its first group's draw.
            shares, centres = torch.zeros(4), torch.zeros(4, 2, dtype=torch.int64)
            shares[firsts], centres[firsts] = torch.tensor(step["shares"]), torch.tensor(step["centres"])
            rig.give(torch, "randint", [centres])
        rig.give(torch.distributions.Beta, "sample", [shares])
        losses.append(rig.step(method, np.take(step["rows"], firsts + seconds, axis=0).ravel()))
    # Theirs are ordered by the pair of groups, and then by the side.
    shares = torch.stack(labels).view(len(losses), 1 + is_cutmix, 2, -1).transpose(1, 2).flatten(1)
    close({"loss": losses, "class_1_shares": shares, "final": final}, case.expected)


def refit(rig, kind, case):
    """Run DFR's stages with the file's subsets. Returns the method and its head on standardised features."""
    inputs = case.inputs
    settings = {name: value for name, value in case.settings.items() if name != "converged"}
    method = rig.start(kind, **inputs["train"], val=inputs["val"], **settings)
    subset_of_each_cell = (subset for subset in inputs["subsets"] for _ in range(8))

    def permutation(rows):
        if isinstance(rows, int):  # The halves of validation
            return np.isin(range(rows), inputs["judges"]) * rows
        return rows[np.argsort(~np.isin(rows, next(subset_of_each_cell)))]

    others = repeat(np.random.default_rng(0))  # Importing SciPy asks for some.
    rig.give(np.random, "default_rng", chain([SimpleNamespace(permutation=permutation)], others))
    list(method.stages())
    weight, bias = (np.diff(p.detach(), axis=0)[0] for p in method.model.head.parameters())
    features = np.array(inputs["train"]["x"])
    return method, [*weight * features.std(axis=0), bias + weight @ features.mean(axis=0)]


@pytest.fixture
def converged(monkeypatch):
    """The files' fits were run to convergence. The authors stop sooner, and so do ours."""
    monkeypatch.setattr(sparse_head, "_TOLERANCE", 1e-12)


@each_case("dfr")
@pytest.mark.usefixtures("converged")
def test_dfr_equals_the_authors_code(rig, case):
    fits = rig.watch(dfr, "fit_sparse_head", lambda head, x, y, c, weights: ((c, *weights), head[:, 1]))
    worst = rig.watch(dfr.DFR, "worst_cells")
    method, head = refit(rig, dfr.DFR, case)
    tried = [setting for setting, _ in fits[: -method.fits]]
    assert len(tried) == len(case.inputs["grid"])
    order = [tried.index(tuple(setting)) for setting in case.inputs["grid"]]
    actual = {"heads": [fits[i][1] for i in order], "worst": worst[0][order], "chosen": fits[-1][0]}
    predictions = method.context.val.outputs(method.model).argmax(dim=1)
    close(actual | {"head": head, "val_predictions": predictions}, case.expected)


@each_case("dfr")
def test_stopping_early_hardly_moves_dfrs_result(rig, case):
    close(refit(rig, dfr.DFR, case)[1], case.expected["head"], 1e-3)


@each_case("dfr-val")
@pytest.mark.usefixtures("converged")
def test_dfr_val_equals_the_authors_code(rig, case):
    strengths = rig.watch(dfr, "fit_sparse_head", lambda head, x, y, strength, weights: strength)
    head = refit(rig, DFRValidation, case)[1]
    close({"chosen": strengths[-1], "head": head}, case.expected)
