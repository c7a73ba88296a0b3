"""Each method against values worked out from its formulas with NumPy in float64."""

import math
from itertools import islice

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from reference_training.methods.debian import Subgroups
from reference_training.methods.erm import ERM
from reference_training.methods.groupdro import GroupDRO
from reference_training.methods.jtt import JTT
from reference_training.methods.lisa import LISA, blended_loss, box_masks
from reference_training.methods.logit_adjustment import LogitAdjustment
from reference_training.methods.subg import SUBG
from reference_training.methods.upsampling import Upsampling
from reference_training.methods.upweighting import Upweighting
from reference_training.parts.difficulty import LossHistory, generalised_cross_entropy, relative_difficulty
from reference_training.sparse_head import fit_sparse_heads, head_logits, install_head, standardisation
from reference_training.weighting.base import project_on_simplex
from reference_training.weighting.gradnorm import GradNormWeighting
from reference_training.weighting.mgda import min_norm_weights
from reference_training.weighting.moco import MoCoWeighting

BOTH = tensor([True, True])


def close(actual, wanted, tolerance=1e-5):
    np.testing.assert_allclose(
        torch.as_tensor(actual).detach().numpy(), wanted, rtol=tolerance, atol=tolerance
    )


def cells(*sizes):
    """Targets and one bias that give the cells G0, G1, C0, C1 these sizes."""
    cell = np.repeat(range(len(sizes)), sizes)
    return cell % 2, cell % 2 ^ cell // 2


def drawn(method, batches):
    return np.array(list(islice(method.sampler()(np.random.default_rng(0)), batches)))


@pytest.mark.parametrize(
    ("weight_lr", "adjustment", "weights"),
    [(0.1, 0, [0.332225, 0.367165, 0.300610]), (0.1, 1, [0.326349, 0.375391, 0.298260]), (0, 0, [1 / 3] * 3)],
)
def test_groupdro(start, batch_with_losses, weight_lr, adjustment, weights):
    method = start(GroupDRO, *cells(100, 4, 25), weight_lr=weight_lr, adjustment=adjustment)
    loss = method.loss(batch_with_losses(method, [0, 100], [1.0, 2.0]))
    close(list(method.group_weights().values()), weights)
    close(loss, weights[0] + 2 * weights[1])


def test_subg_keeps_one_fixed_image_of_each_group(start):
    rows = np.unique(drawn(start(SUBG, *cells(6, 2, 1, 3)), 10))
    assert np.digitize(rows, [6, 8, 9]).tolist() == [0, 1, 2, 3]


def test_upsampling(start):
    shares = np.bincount(drawn(start(Upsampling, *cells(6, 2, 1, 3)), 100).ravel()) / 51_200
    close(shares, np.repeat([0.041667, 0.125, 0.25, 0.083333], [6, 2, 1, 3]), 0.005)


@pytest.mark.parametrize(("kind", "loss"), [(Upweighting, 3.6), (ERM, 0.533333)])
def test_upweighting(start, batch_with_losses, kind, loss):
    method = start(kind, *cells(6, 2, 1, 3))
    close(method.loss(batch_with_losses(method, range(12), [0.2] * 6 + [1] * 2 + [2] + [0.4] * 3)), loss)


def test_lisa_losses_and_boxes():
    close(
        blended_loss(tensor([[0.8, 0.2]]).log(), tensor([[1.0, 0]]), tensor([[0, 1.0]]), tensor([0.3])),
        1.193550,
    )
    boxes = box_masks(8, tensor([0.75, 0.75]), tensor([[4, 4], [0, 0]]))
    close(1 - boxes.float().mean(dim=(1, 2)), [0.75, 0.9375])


@pytest.mark.parametrize("same_class", [0, 1])
def test_lisa_pairs_differ_in_every_bias_or_only_in_class(start, same_class):
    labels = np.random.default_rng(0).integers(2, size=(3, 200))
    first, second = labels[
        :, drawn(start(LISA, *labels, batch_size=16, same_class=same_class), 1)[0]
    ].T.reshape(2, 16, 3)
    assert ((first != second) == [not same_class, same_class, same_class]).all()
    assert np.unique(first, axis=0, return_counts=True)[1].tolist() == [2] * 8


def test_dfr_solver():
    features, targets = tensor([[1.0], [1], [-1], [-1]]), tensor([1, 1, 0, 0])
    heads = fit_sparse_heads(features, targets, tensor([1, 0.7, 0.3]), torch.ones(3, 2))
    close(heads[:, :, 1], [[1.098612, 0], [0.587787, 0], [0, 0]], 1e-3)
    assert heads[2].count_nonzero() == 0


@pytest.mark.parametrize("classes", [2, 3])
def test_dfr_solver_meets_the_conditions_of_optimality(classes):
    torch.manual_seed(0)
    targets, class_weights = torch.arange(90) % classes, torch.arange(1.0, classes + 1)
    features = torch.randn(90, 20) + F.one_hot(targets, 20)
    head = fit_sparse_heads(features, targets, tensor([0.3]), class_weights[None])[0, :, -1:].requires_grad_()
    margins = (2 * (targets == classes - 1) - 1) * head_logits(features, head)[:, 0]
    (slope,) = torch.autograd.grad(0.3 * (class_weights[targets] * F.softplus(-margins)).sum(), head)
    close(slope[head != 0], -head[head != 0].sign().detach(), 1e-2)
    assert 0 < slope[head == 0].abs().max() <= 1


def test_dfr_folds_the_standardisation_into_the_layer():
    torch.manual_seed(0)
    features, head, layer = (
        F.pad(3 * torch.rand(9, 4), (0, 1), value=2),
        torch.randn(6, 2),
        torch.nn.Linear(5, 2),
    )
    mean, deviation = standardisation(features)
    install_head(layer, head, mean, deviation)
    close(layer(features), head_logits((features - mean) / deviation, head))


def test_jtt(start, caplog):
    method = start(JTT, [0, 0, 1, 1, 1], repeats=3, batch_size=900)
    copies = method.copies(np.array([0, 1, 1, 1, 0]))
    assert copies.tolist() == [1, 3, 1, 1, 3]
    close(np.bincount(next(method.data.ordinary(copies)(np.random.default_rng(0)))) / 900, copies / 9, 0.02)
    method.copies(method.data.classes)
    assert "no mistakes" in caplog.text


def test_lff():
    logits = tensor([[0.8, 0.2]]).log().requires_grad_()
    loss = generalised_cross_entropy(F.cross_entropy(logits, tensor([0])), q=0.7)
    close(loss, 0.133612)
    close(torch.autograd.grad(loss, logits)[0][0, 0], -0.119754)

    biased, debiased, rows = (
        LossHistory(tensor([0, 0, 1]), 2),
        LossHistory(tensor([0, 0, 1]), 2),
        tensor([0, 1]),
    )
    for value in (2.0, 1.0):
        biased.record(tensor([2, 2]), tensor([value - 0.5, value + 0.5]))
    close(biased.smoothed[2], 1.7)
    weights = relative_difficulty(
        biased.record(rows, tensor([0.1, 2])), debiased.record(rows, tensor([0.5, 1]))
    )
    close(weights, [0.090909, 0.5])


@pytest.mark.parametrize("membership", [[0.9, 0.8, 0.2, 0.3], [0.1, 0.2, 0.8, 0.7]])
def test_debian(membership):
    confidence = tensor([0.9, 0.8, 0.3, 0.4])
    split = Subgroups(confidence, tensor(membership), tensor([1, 1, 1, 1]), num_classes=3)
    close(split.weights(), [1.1, 1.2, 1.8, 1.7])
    close((split.weights() * -confidence.log()).mean(), 1.027129)
    close(split.penalties(), [1.161130, 0.105359])


@pytest.mark.parametrize(
    ("gradients", "weights"),
    [
        ([[1, 0], [0, 2]], [0.8, 0.2]),
        ([[1, 0], [2, 0]], [0.999, 0.001]),
        (np.diag([1, 2, 2]), [2 / 3, 1 / 6, 1 / 6]),
    ],
)
def test_mgda(gradients, weights):
    gradients = tensor(np.array(gradients, dtype=float))
    close(min_norm_weights(gradients @ gradients.T), weights, 1e-4)


def test_simplex_projection():
    close(project_on_simplex(tensor([0.8, 0.6, -0.2])), [0.6, 0.4, 0])


@pytest.mark.parametrize(
    ("softmax", "weights"),
    [(False, [1.051282, 0.948718]), (True, [2 / (1 + math.exp(sign * 0.1)) for sign in (-1, 1)])],
)
def test_gradnorm(softmax, weights):
    """In the softmax form the logits' derivative is (-2, 2), so a step of 0.025 parts them by 0.1."""
    rule = GradNormWeighting(2, 0.025, "mean", softmax)
    rule.update(norms=tensor([1.0, 3]), loss_ratios=tensor([0.8, 0.4]), present=BOTH)
    close(rule.weights, weights)


def test_moco():
    rule = MoCoWeighting(2, 2, "mean", softmax=True)
    direction = rule.update(tensor([[3.0, 0], [0, 4]]), tensor([1.0, 2]), BOTH)
    close(rule.tracked, [[0.5, 0], [0, 1]])
    close(rule.weights, [0.509374, 0.490626])
    close(direction, [0.254687, 0.490626])
    projected = MoCoWeighting(2, 2, "mean", softmax=False)
    projected.update(tensor([[1.0, 0], [0, 2]]), tensor([1.0, 2]), BOTH)
    close(projected.weights, [0.51875, 0.48125])


@pytest.mark.parametrize(("tempering", "odds"), [(1, 9), (0.5, 3), (0, 1)])
def test_logit_adjustment_supplies_the_prior_that_its_sampler_gives(start, tempering, odds):
    method = start(LogitAdjustment, *cells(90, 90, 10, 10), tempering=tempering)
    close(method.offsets.exp(), np.array([[odds, 1], [1, odds]]) / (odds + 1))
    close((drawn(method, 40) < 180).mean(), odds / (odds + 1), 0.01)
