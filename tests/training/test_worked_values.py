"""What the authors' files leave open, against values worked out from the formulas."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from reference_training.methods.dfr import DFR
from reference_training.methods.erm import ERM
from reference_training.methods.groupdro import GroupDRO
from reference_training.methods.jtt import JTT
from reference_training.methods.lisa import LISA
from reference_training.methods.logit_adjustment import LogitAdjustment
from reference_training.methods.moo import MOO
from reference_training.methods.subg import SUBG
from reference_training.methods.upsampling import Upsampling
from reference_training.methods.upweighting import Upweighting
from reference_training.parts.difficulty import LossHistory
from reference_training.parts.sparse_head import fit_sparse_head
from reference_training.weighting.base import project_on_simplex
from reference_training.weighting.mgda import min_norm_weights
from reference_training.weighting.moco import MoCoWeighting
from tests.training.rig import PLAIN_SGD, cells, close, identity_head


def test_subg_keeps_one_fixed_image_of_each_group(rig):
    rows = np.unique(rig.drawn(rig.start(SUBG, *cells(6, 2, 1, 3)).sampler(), 10))
    assert np.digitize(rows, [6, 8, 9]).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", [Upsampling, GroupDRO, MOO])
def test_every_cell_is_drawn_equally_often(rig, kind):
    shares = np.bincount(rig.drawn(rig.start(kind, *cells(6, 2, 1, 3)).sampler(), 100).ravel()) / 51_200
    close(shares, np.repeat([0.041667, 0.125, 0.25, 0.083333], [6, 2, 1, 3]), 0.005)


@pytest.mark.parametrize(("kind", "loss"), [(Upweighting, 3.6), (ERM, 0.533333)])
def test_upweighting(rig, kind, loss):
    classes, biases = cells(6, 2, 1, 3)
    right = np.exp(-np.repeat([0.2, 1, 2, 0.4], [6, 2, 1, 3]))[:, None]
    logits = np.log(np.where(np.eye(2)[classes], right, 1 - right))
    method = rig.start(kind, classes, biases, logits, **PLAIN_SGD)
    identity_head(method.model)
    first, second = rig.train(method, [range(12)] * 2)
    close(first, loss)
    assert second < first


@pytest.mark.parametrize(("tempering", "odds"), [(1, 9), (0.5, 3), (0, 1)])
def test_logit_adjustment_supplies_the_prior_that_its_sampler_gives(rig, tempering, odds):
    """A network without an opinion is as right as the prior is, on each of the four cells."""
    data, guiding = (*cells(90, 90, 10, 10), np.zeros((200, 2))), odds / (odds + 1)
    for row, chance in {0: guiding, 90: guiding, 180: 1 - guiding, 190: 1 - guiding}.items():
        method = rig.start(LogitAdjustment, *data, tempering=tempering)
        identity_head(method.model)
        close(rig.step(method, [row]), -np.log(chance))
    close((rig.drawn(method.sampler(), 40) < 180).mean(), guiding, 0.01)


@pytest.mark.parametrize("same_class", [0, 1])
def test_lisa_pairs_differ_in_every_bias_or_only_in_class(rig, same_class):
    labels = np.random.default_rng(0).integers(2, size=(3, 200))
    method = rig.start(LISA, labels[0], labels[1:], batch_size=16, same_class=same_class)
    first, second = labels[:, rig.drawn(method.sampler(), 1)[0]].T.reshape(2, 16, 3)
    assert ((first != second) == [not same_class, same_class, same_class]).all()
    assert np.unique(first, axis=0, return_counts=True)[1].tolist() == [2] * 8


@pytest.mark.parametrize("present", [1, 2, 3])
def test_dfr_fits_each_of_three_classes_against_the_rest_even_if_it_has_no_images(present):
    """At the optimum, the loss's slope cancels the penalty's."""
    torch.manual_seed(0)
    targets, class_weights = torch.arange(90) % present, tensor([1.0, 2, 3])
    features = torch.randn(90, 20) + F.one_hot(targets, 20)
    head = fit_sparse_head(features, targets, 0.3, class_weights.tolist()).requires_grad_()
    assert torch.equal(head, fit_sparse_head(features, targets, 0.3, class_weights.tolist()))
    margins = (2 * F.one_hot(targets, 3) - 1) * (features @ head[:-1] + head[-1])
    (slope,) = torch.autograd.grad(0.3 * (class_weights[targets] @ F.softplus(-margins)).sum(), head)
    close(slope[head != 0], -head[head != 0].sign(), 1e-2)
    assert 0 < slope[head == 0].abs().max() <= 1


def test_dfr_ignores_a_constant_feature_and_passes_on_a_diverged_one(rig):
    classes, biases = cells(9, 9, 9, 9)

    def refitted(feature):
        data = {"y": classes, "biases": biases, "x": np.column_stack([classes, [feature] * 36])}
        method = rig.start(DFR, **data, val=data, fits=1, tune_class_weights=False)
        list(method.stages())
        return method.data.outputs(method.model)

    # With C = 1 and 36 features of length 1, the optimal margin is log(36 - 1).
    close(refitted(2).diff()[:, 0], (2 * classes - 1) * np.log(35), 1e-3)
    assert refitted(np.inf).isnan().all()  # The loop then says that training diverged.


def test_jtt_warns_if_there_are_no_mistakes(rig, caplog):
    method = rig.start(JTT, [0, 1], x=np.eye(2))
    identity_head(method.model)
    list(method.stages())
    assert "no mistakes" in caplog.text


def test_an_image_drawn_twice_counts_by_its_mean_loss():
    history = LossHistory(tensor([0, 0, 1]), 2)
    for value in (2.0, 1.0):
        history.record(tensor([2, 2]), tensor([value - 0.5, value + 0.5]))
    close(history.smoothed, [0, 0, 1.7])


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


@pytest.mark.parametrize("seed", range(5))
def test_no_gradient_would_shorten_mgdas_blend(seed):
    gradients = tensor(np.random.default_rng(seed).normal(0.5, 1, (6, 5)))
    weights = min_norm_weights(gradients @ gradients.T)
    blend = weights @ gradients
    close([weights.sum(), weights.min().clamp(max=0)], [1, 0])
    close((gradients @ blend).min(), blend @ blend, 1e-3)


def test_simplex_projection():
    close(project_on_simplex(tensor([0.8, 0.6, -0.2])), [0.6, 0.4, 0])


def test_mgda_steps_along_the_shortest_blend_of_the_groups_gradients(rig):
    """At zero logits, the two groups' gradients are orthogonal, and the second is twice as long."""
    method = rig.start(MOO, [0, 0], [[0, 1]], [[1, 0], [0, 2]], rule="mgda", **PLAIN_SGD)
    torch.nn.init.zeros_(method.model.head.weight)
    method.model.head.bias = None
    rig.step(method, [0, 1])
    close(method.group_weights(), {"G": 0.8, "C": 0.2}, 1e-4)
    close(method.model.head.weight, [[0.04, 0.02], [-0.04, -0.02]], 1e-4)


def test_gradnorms_original_form(rig):
    """At zero logits, the gradients in the last layer's weights have the lengths 1 and 3."""
    features = np.diag([1, 3]) * 2**0.5
    method = rig.start(MOO, [0, 0], [[0, 1]], features, rule="gradnorm", form="original", weight_lr=0.025)
    method.model.head.load_state_dict({"weight": torch.zeros(2, 2), "bias": torch.zeros(2)})
    rig.step(method, [0, 1])
    close(method.group_weights(), {"G": 1.051282, "C": 0.948718})


def test_mocos_original_form():
    rule = MoCoWeighting(2, 2, "mean", softmax=False)
    direction = rule.update(tensor([[1.0, 0], [0, 2]]), tensor([1.0, 2]), tensor([True, True]))
    close(rule.weights, [0.51875, 0.48125])
    close(direction, [0.259375, 0.48125])
