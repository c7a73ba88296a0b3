import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from multiceleba import UserError
from multiceleba.benchmark.record import Preprocessing
from reference_training import MOOWeighting
from reference_training.methods.moo import MOO
from reference_training.networks.classifier import Architecture, Classifier
from reference_training.weighting.calls import Aside
from reference_training.weighting.losses import GroupLosses
from reference_training.weighting.slopes import Slopes, whole_gradient


def test_trajectory_equals_the_authors_code(rig):
    reference = json.loads((Path(__file__).parents[1] / "expected" / "moo-trajectory.json").read_text())
    settings, batches = dict(reference["hyperparameters"]), reference["batches"]
    settings["weight_lr"] = settings.pop("alpha_lr")
    first, second = (torch.tensor(reference["init"][name]) for name in ("w1", "w2"))
    layers = nn.Sequential(nn.Linear(*first.shape[::-1], bias=False), nn.BatchNorm1d(len(first)), nn.ReLU())
    x, y, male, young = (np.concatenate([b[key] for b in batches]) for key in ("x", "y", "male", "young"))
    rows = np.arange(len(y)).reshape(len(batches), -1)
    settings |= {"batch_size": rows.shape[1], "backbone": lambda name: (layers, len(first))}
    method = rig.start(MOO, y, [1 - male, young], x, **settings)
    layers[0].weight.data, method.model.head.weight.data, method.model.head.bias = first, second, None
    for step, after in enumerate(reference["after_each_step"]):
        rig.step(method, rows[step], step)
        assert method.group_weights() == pytest.approx(after["weights"], abs=1e-5)
        assert method.weighting.multiplier.item() == pytest.approx(after["lambda"], abs=1e-5)
    for name, layer in (("w1", layers[0]), ("w2", method.model.head)):
        torch.testing.assert_close(
            layer.weight.data, torch.tensor(reference["final"][name]), atol=1e-5, rtol=0
        )


def slopes_by_backward_passes(model, images, targets, groups):
    """Each group's gradient against their mean, in float64 and without the package's code."""
    model = copy.deepcopy(model).double()
    losses = F.cross_entropy(model(images.double()), targets, reduction="none")
    gradients = []
    for group in groups.unique():
        loss = sum(losses[(groups == group) & (targets == k)].mean() for k in (0, 1))
        gradients.append(
            nn.utils.parameters_to_vector(torch.autograd.grad(loss, model.parameters(), retain_graph=True))
        )
    return torch.stack(gradients) @ torch.stack(gradients).mean(dim=0)


def problem(name, num_groups, size=32):
    torch.manual_seed(0)
    model = Classifier(Architecture(name, 2, Preprocessing(size=size)))
    return model, torch.randn(32, 3, size, size), torch.arange(32) % 2, torch.arange(32) // (32 // num_groups)


def forward_mode_slopes(model, images, targets, groups, tangent=None):
    losses = GroupLosses(model, images, targets, groups, len(groups.unique()), "sum")
    losses.values.mean().backward()
    before = copy.deepcopy(model.state_dict())
    aside, tangent = Aside(model), tangent or Slopes()
    slopes = tangent.along(whole_gradient(aside.trained()), aside, losses.parts, losses.means)
    assert tangent.forward_mode
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)  # The running statistics stay.
    return slopes.double()


@pytest.mark.parametrize(
    ("name", "num_groups", "training"),
    [("resnet18", 4, True), ("test_resnet", 16, True), ("test_resnet", 4, False), ("test_vit", 4, True)],
)
def test_forward_mode_equals_per_group_gradients(name, num_groups, training):
    model, images, *labels = problem(name, num_groups)
    wanted = slopes_by_backward_passes(model.train(training), images, *labels)
    torch.testing.assert_close(
        forward_mode_slopes(model.double(), images.double(), *labels), wanted, rtol=1e-9, atol=0
    )


@pytest.mark.parametrize("name", ["resnet18", "test_vit"])
def test_forward_mode_stays_close_under_mixed_precision(name):
    model, images, *labels = problem(name, 4, size=64)
    wanted = slopes_by_backward_passes(model, images, *labels)
    model.mixed_precision = True
    assert (forward_mode_slopes(model, images, *labels) - wanted).norm() < 0.1 * wanted.norm()


@pytest.mark.filterwarnings("ignore:::torch")
def test_the_traced_pass_is_one_graph_and_follows_new_inputs(monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda traced, **options: compile(traced, backend="eager", **options)
    )
    model, images, *labels = problem("test_resnet", 4)
    tangent = Slopes(compile=True)
    for inputs in (images, images.flip(0)):
        model.zero_grad()
        wanted = slopes_by_backward_passes(model, inputs, *labels)
        assert (forward_mode_slopes(model, inputs, *labels, tangent) - wanted).norm() < 1e-3 * wanted.norm()


@pytest.mark.parametrize(("loss_term", "gradient_term"), [(1, 1), (1, 0), (0, 1), (1, 3)])
def test_an_update_is_gradient_descent_on_equation_5(loss_term, gradient_term):
    torch.manual_seed(0)
    model, images, targets, groups = (
        nn.Linear(3, 2),
        torch.randn(12, 3),
        torch.arange(12) % 2,
        torch.arange(12) // 4,
    )
    weighting = MOOWeighting(3, 0.5, reduction="mean", loss_term=loss_term, gradient_term=gradient_term)
    logits = torch.tensor([0.3, -0.2, 0.5], requires_grad=True)
    weighting.load_state_dict(
        weighting.state_dict()
        | {"logits": logits, "weights": logits.softmax(0), "multiplier": torch.tensor(0.7)}
    )
    losses = F.cross_entropy(model(images), targets, reduction="none").view(3, 4).mean(dim=1)
    parts = (torch.autograd.grad(loss, model.parameters(), retain_graph=True) for loss in losses)
    gradients, weights = (
        torch.stack([nn.utils.parameters_to_vector(part) for part in parts]),
        logits.softmax(0),
    )
    objective = (
        loss_term * weights @ losses.detach() + gradient_term * 0.7 * (weights @ gradients).square().sum()
    )

    weighting.backward(model, images, targets, groups)
    torch.testing.assert_close(
        weighting.logits, (logits - 0.5 * torch.autograd.grad(objective, logits)[0]).detach()
    )


def test_a_group_missing_from_a_batch_keeps_its_logit():
    torch.manual_seed(0)
    weighting = MOOWeighting(3, lr=1.0, period=1)
    for _ in range(3):
        weighting.backward(nn.Linear(3, 2), torch.randn(8, 3), torch.arange(8) % 2, torch.arange(8) // 4 * 2)
    assert weighting.logits[1] == 0
    assert weighting.logits.sum().item() == pytest.approx(0, abs=1e-6)
    assert weighting.logits[0] != 0


def test_updates_fall_on_steps_0_u_2u_of_each_epoch():
    weighting, updated = MOOWeighting(2, period=3, steps_per_epoch=7), []
    for step in range(14):
        before = weighting.multiplier.clone()
        weighting.backward(nn.Linear(3, 2), torch.ones(2, 3), torch.tensor([0, 0]), torch.tensor([0, 1]))
        updated += [step] * bool(weighting.multiplier != before)
    assert updated == [0, 3, 6, 7, 10, 13]


def test_a_group_without_images_gets_no_weight(rig):
    method = rig.start(MOO, [0, 1, 0, 1, 0, 1], [[0, 1, 0, 1, 1, 0], [0, 1, 1, 0, 0, 1]])
    assert method.group_weights() == pytest.approx({"GG": 1 / 3, "GC": 1 / 3, "CG": 1 / 3})


@pytest.mark.parametrize(
    ("classes", "biases", "settings", "terms"),
    [
        (2, 2, {}, 2),
        (2, 3, {}, 1),
        (3, 2, {}, 1),
        (2, 2, {"group_loss": "mean"}, 1),
        (3, 2, {"group_loss": "sum"}, 3),
        (2, 2, {"grouping": "bias"}, 1),
    ],
)
def test_a_groups_loss_sums_its_classes_only_where_the_authors_do(rig, classes, biases, settings, terms):
    method = rig.start(MOO, range(classes), [range(classes)] * biases, np.zeros((classes, 2)), **settings)
    nn.init.zeros_(method.model.head.bias)
    assert rig.step(method, range(classes)) == pytest.approx(terms * np.log(classes))


def test_only_a_patterns_loss_can_be_a_sum(rig):
    with pytest.raises(UserError, match="Leave out --group-loss"):
        rig.start(MOO, [0, 1], grouping="cell", group_loss="sum")
