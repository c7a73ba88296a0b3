"""Methods without output from their authors: each whole step against its formulas, written out plainly.

A test copies the networks, takes the method's step, and then the same step by hand on the copies.
"""

from copy import deepcopy
from itertools import islice, repeat

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from multiceleba import UserError
from multiceleba.benchmark.record import Preprocessing
from reference_training.methods.cdvg import CDvG
from reference_training.methods.cnc import CnC
from reference_training.methods.debian import DebiAN
from reference_training.methods.eiil import EIIL
from reference_training.methods.hex import HEX
from reference_training.methods.jtt import JTT
from reference_training.methods.lwbc import LWBC
from reference_training.methods.pgi import PGI
from reference_training.methods.softcon import SoftCon
from reference_training.methods.ssa import SSA
from tests.training.rig import PLAIN_SGD, close, tiny_backbone

ROWS = range(12)
MEAN, STD = (torch.tensor(values).view(3, 1, 1) for values in (Preprocessing().mean, Preprocessing().std))


def start(rig, kind, classes, **settings):
    """The method on 12 random images of 8 pixels, with those images and their classes."""
    images = (torch.rand(12, 3, 8, 8, generator=torch.Generator().manual_seed(0)) - MEAN) / STD
    targets, settings = torch.arange(12) % classes, PLAIN_SGD | {"resolution": 8} | settings
    method = rig.start(kind, targets.numpy(), x=images, backbone=lambda name: tiny_backbone(192), **settings)
    return method, images, targets


def descend_by_hand(loss, *networks):
    parameters = [parameter for network in networks for parameter in network.parameters()]
    slopes = torch.autograd.grad(loss, parameters, allow_unused=True)
    for parameter, slope in zip(parameters, slopes, strict=True):
        if slope is not None:
            parameter.data -= PLAIN_SGD["lr"] * slope


def assert_same(ours, by_hand, tolerance=1e-5):
    for network, copy in zip(ours, by_hand, strict=True):
        close(network.state_dict(), copy.state_dict(), tolerance)


def test_debians_two_class_form(rig):
    method, images, targets = start(rig, DebiAN, 2, two_class_form=True, balance=0.5)
    model, discoverer = copies = deepcopy(ours := [method.model, method.discoverer])
    assert discoverer.head.out_features == 1

    def sides(membership, confidence):
        return [(m * confidence).sum() / (m.sum() + 1e-6) for m in (membership, 1 - membership)]

    first, second = np.array([0, 1, 2, 3, 4, 5, 6]), np.array([5, 6, 7, 8, 9, 10, 11])
    for _ in range(2):
        loss, y = rig.step(method, [*first, *second]), targets[first]
        s = discoverer.eval()(images[first])[:, 0].sigmoid().detach()
        p, weights = model.train()(images[first]).softmax(dim=1)[range(7), y], torch.ones(7)
        for own in (y == 0, y == 1):
            inside, outside = sides(s[own], p[own])
            weights[own] += 1 - s[own] if outside < inside else s[own]
        close(loss, wanted := (weights * -p.log()).mean())
        descend_by_hand(wanted, model)

        y, s = targets[second], discoverer.train()(images[second])[:, 0].sigmoid()
        p, total = model.eval()(images[second]).softmax(dim=1)[range(7), y].detach(), 0
        for own in (y == 0, y == 1):
            inside, outside = sides(s[own], p[own])
            total -= (1e-6 + abs(inside - outside)).log() + 0.5 * (
                1e-6 + 1 - abs(2 * s[own].mean() - 1)
            ).log()
        descend_by_hand(total, discoverer)
        assert_same([method.model], [model], 1e-4)
        assert_same(
            [method.discoverer], [discoverer], 5e-3
        )  # The logarithm of a small gap magnifies rounding.
        for network, copy in zip(ours, copies, strict=True):
            copy.load_state_dict(network.state_dict())
    with pytest.raises(UserError, match="3 classes, so leave out --two-class-form"):
        start(rig, DebiAN, 3, two_class_form=True)


def test_hex(rig):
    method, images, targets = start(rig, HEX, 3, grey_levels=4, texture_size=4, ridge=0.01)
    model, branch = copies = deepcopy(ours := [method.model, method.texture])
    loss, matrices = rig.step(method, ROWS), []
    for grey in (images * STD + MEAN).view(12, 3, 4, 2, 4, 2).mean(dim=(1, 3, 5)).flatten(1):
        levels = (3 * grey / grey.max()).round()
        differences = levels - torch.cat([levels[1:], levels[:1]])
        u, w = (
            (v - t[0]).clamp(1e-5, 1) for v, t in zip((differences, levels), branch.thresholds, strict=True)
        )
        matrices.append((u @ w.T / 16).flatten())
    main, texture = (
        F.normalize(model.backbone(images)),
        F.normalize(branch.features(torch.stack(matrices)).relu()),
    )
    layer = torch.cat([model.head.weight, branch.head.weight], dim=1)
    both, alone = (
        F.linear(torch.cat([m, texture], 1), layer, model.head.bias).double() for m in (main, 0 * main)
    )
    left = both - alone @ (alone.T @ alone + 0.01 * torch.eye(3)).inverse() @ alone.T @ both
    close(loss, wanted := F.cross_entropy(left, targets))
    descend_by_hand(wanted, model, branch)
    assert_same(ours, copies)


@pytest.mark.parametrize(("step", "main_learns", "imitates"), [(9, 0, 0), (10, 1, 0), (11, 1, 0), (12, 1, 1)])
def test_lwbcs_heads(rig, step, main_learns, imitates):
    method, images, targets = start(
        rig, LWBC, 3, pretrained=True, members=4, subset_size=2, logit_scale=9, steps=60
    )
    subsets = rig.watch(LWBC, "subsets")
    (stage,) = method.stages()
    assert 1 < subsets[0].sum(dim=1).min() <= subsets[0].sum(dim=1).max() <= 6
    close(method.committee.first.aminmax(), [-(6**-0.5), 6**-0.5], 0.01)  # as in a linear layer
    model, committee = copies = deepcopy(ours := [method.model, method.committee])
    loss, features = rig.step(method, ROWS, step, stage), F.normalize(model.eval().backbone(images)).detach()
    votes = [9 * (features @ a).relu() @ b for a, b in zip(committee.first, committee.second, strict=True)]
    members = list(zip(votes, subsets[0], strict=True))
    wanted = sum(F.cross_entropy(vote[own], targets[own]) for vote, own in members)
    if main_learns:
        weights = 1 / (sum(vote.argmax(dim=1) == targets for vote in votes) / 4 + 0.02)
        losses = F.cross_entropy(9 * model.head(features), targets, reduction="none")
        descend_by_hand((weights * losses).mean(), model.head)
    if imitates:
        teacher = (9 * model.head(features).detach() / 2.5).softmax(dim=1)
        gaps = (
            F.kl_div((v / 2.5).log_softmax(dim=1)[~own], teacher[~own], reduction="sum") for v, own in members
        )
        wanted = 0.4 * wanted + 0.6 * 2.5**2 * sum(gaps) / (12 * 3)
    close(loss, wanted)
    descend_by_hand(wanted, committee)
    assert_same(ours, copies)


def test_lwbcs_byol_predicts_a_slow_copys_other_view(rig):
    method, images, _ = start(rig, LWBC, 3)
    stage, views = next(method.stages()), torch.cat([images, images.flip(3)])
    rig.give_views(repeat(views))
    fast = deepcopy(ours := [method.model, method.byol.projector, method.byol.predictor])
    slow = deepcopy(fast[:2])
    for step in range(3):
        loss = rig.step(method, ROWS, step, stage)
        for follower, leader in zip(slow, fast, strict=False):
            for old, new in zip(follower.parameters(), leader.parameters(), strict=True):
                old.data = 0.99 * old.data + 0.01 * new.data
        first, second = F.normalize(slow[1](slow[0].features(views))).detach().chunk(2)
        predicted = F.normalize(fast[2](fast[1](fast[0].features(views))))
        close(loss, wanted := (predicted - torch.cat([second, first])).square().sum(dim=1).mean())
        descend_by_hand(wanted, *fast)
    assert_same(ours, fast, 1e-4)


TRANSLATOR = {"translator_width": 4, "residual_blocks": 1, "critic_layers": 2, "projection": (5, 4)}


def test_cdvgs_translator(rig):
    """Of the generator's two steps, only the first is anchored."""
    method, images, targets = start(
        rig, CDvG, 3, translator_steps=12, anchoring=0.5, reconstruction=3, **TRANSLATOR
    )
    stage, real = next(method.stages()), 2 * (images * STD + MEAN) - 1
    generator, critic = copies = deepcopy([method.generator, method.critic])
    order, shares = torch.randperm(12), torch.rand(12, 1, 1, 1)
    rig.give(torch, "randperm", repeat(order))
    rig.give(torch, "rand", repeat(shares))
    minimised = rig.watch_minimised()
    rig.train(method, [ROWS] * 12, stage)
    optimizers = {network: torch.optim.Adam(network.parameters(), 1e-4, (0.5, 0.999)) for network in copies}

    def descend(loss, network):
        network.zero_grad()
        loss.backward()
        optimizers[network].step()

    for step in range(12):
        fake = generator(real, targets[order])
        blend = (shares * real + (1 - shares) * fake).detach().requires_grad_()
        (slope,) = torch.autograd.grad(critic(blend)[0].sum(), blend, create_graph=True)
        penalty = (slope.square().sum(dim=(1, 2, 3)).sqrt() - 1).square().mean()
        distance = critic(fake.detach())[0].mean() - critic(real)[0].mean()
        descend(distance + F.cross_entropy(critic(real)[1], targets) + 10 * penalty, critic)
        if step in (4, 9):
            drift = (generator(fake, targets) - real).abs().mean() + (step == 4) * (fake - real).abs().mean()
            realness, logits = critic(fake)
            descend(F.cross_entropy(logits, targets[order]) - realness.mean() + 3 * drift, generator)
    close(minimised[:14], minimised[14:])
    close(method.generator(real, targets), generator(real, targets), 1e-3)


def test_cdvgs_classifier(rig):
    method, images, targets = start(
        rig, CDvG, 3, temperature=0.5, translated_weight=2, contrast=3, **TRANSLATOR
    )
    *_, stage = method.stages()
    model, head, generator = copies = deepcopy(ours := [method.model, method.head, method.generator])
    rig.give(torch, "randint_like", [drawn := torch.randint(3, (12,))])
    loss = rig.step(method, ROWS, 0, stage)
    translated = ((generator(2 * (images * STD + MEAN) - 1, drawn) + 1) / 2 - MEAN) / STD
    features = model.backbone(torch.cat([images, translated]))
    points = F.normalize(head(features))
    odds = (points @ points.T / 0.5).exp()
    contrast = sum(-(odds[i, (i + 12) % 24] / (odds[i].sum() - odds[i, i])).log() for i in range(24)) / 24
    original, changed = (F.cross_entropy(model.head(half), targets) for half in features.chunk(2))
    close(loss, wanted := original + 2 * changed + 3 * contrast)
    descend_by_hand(wanted, model, head)
    assert_same(ours, copies)


def test_cdvg_translates_at_the_next_multiple_of_four_and_resizes_back(rig):
    method, images, targets = start(rig, CDvG, 3, translator_size=9, **TRANSLATOR)
    sides = rig.watch(method.generator, "forward", lambda _, images, classes: images.shape[2:])
    assert method.translate(images, targets).shape == images.shape
    assert sides == [(12, 12)]


@pytest.mark.parametrize("kind", [CnC, EIIL, JTT, PGI])
def test_a_first_stage_is_plain_training(rig, kind):
    method, images, targets = start(rig, kind, 3)
    stage, model = next(method.stages()), deepcopy(method.model)
    close(rig.step(method, ROWS, 0, stage), wanted := F.cross_entropy(model(images), targets))
    descend_by_hand(wanted, model)
    assert_same([method.model], [model])


def test_softcons_first_stage_trains_only_the_biased_network(rig):
    method, images, targets = start(rig, SoftCon, 3)
    stage = next(method.stages())
    biased, _ = copies = deepcopy(ours := [method.biased, method.model])
    close(rig.step(method, ROWS, 0, stage), wanted := F.cross_entropy(biased(images), targets))
    descend_by_hand(wanted, biased)
    assert_same(ours, copies)


def two_bias_problem(count, seed):
    """The inputs show the class and both biases, with some noise."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=(3, count))
    return {"y": labels[0], "biases": labels[1:], "x": 2 * labels.T - 1 + rng.normal(0, 0.2, (count, 3))}


def test_ssas_predictor(rig):
    train, val = two_bias_problem(64, 0), two_bias_problem(200, 1)
    method = rig.start(SSA, **train, val=val, confidence=0.3, **PLAIN_SGD)
    stage, labelled = next(method.stages()), rig.watch(method.context.val, "batch")
    predictor, loss = deepcopy(method.predictor), rig.step(method, range(64), 0, stage)
    rows = labelled[0].rows.numpy()
    known, unknown = (
        predictor(torch.tensor(x).float()).view(64, 2, 2).log_softmax(dim=2)
        for x in (val["x"][rows], train["x"])
    )
    supervised = -sum(known[range(64), bias, val["biases"][bias, rows]] for bias in (0, 1)).mean()
    best = unknown.max(dim=2)
    confidence = best.values.sum(dim=1).exp()
    counts = np.bincount(4 * val["y"][rows] + [2, 1] @ val["biases"][:, rows], minlength=8)
    groups = 4 * train["y"] + best.indices.numpy() @ [2, 1]
    ranked = [[i for i in confidence.argsort(descending=True).tolist() if groups[i] == g] for g in range(8)]
    (smallest,) = np.flatnonzero(counts == counts.min())
    budget = counts[smallest] + sum(confidence[ranked[smallest]] >= 0.3).item()
    accepted = [i for g in range(8) for i in ranked[g][: max(0, budget - counts[g])]]
    assert 1 < len(set(groups[accepted])) <= len(accepted) < 64
    close(loss, wanted := supervised - confidence[accepted].log().mean())
    descend_by_hand(wanted, predictor)
    assert_same([method.predictor], [predictor])


def test_ssa_recovers_the_training_cells_with_the_predictors_that_did_best_on_validation(rig):
    """The last steps ruin each predictor: they climb the loss."""
    train = two_bias_problem(90, 0)
    method = rig.start(
        SSA, **train, val=two_bias_problem(80, 1), steps=80, batch_size=32, **PLAIN_SGD | {"lr": 1}
    )
    checks = rig.watch(SSA, "keep_if_best", lambda *_: step + 1)
    for stage in islice(stages := method.stages(), method.folds):
        for step, rows in enumerate(rig.drawn(stage.sampler, stage.steps)):
            method.predictor_optimizer.param_groups[0]["lr"] = 1 if step < 15 else -50
            rig.step(method, rows, step, stage)
    next(stages)
    close(method.groups.labels, [4, 2] @ (train["biases"] != train["y"]) + train["y"])
    assert checks == [5, 10, 15, 20] * 3
