"""The methods of the paper's other tables and of CDvG's, against values worked out with NumPy in float64."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, tensor

from reference_training.context import Context
from reference_training.examples import Batch
from reference_training.hardware import Hardware
from reference_training.methods.cnc import CnC, contrast
from reference_training.methods.disent import DisEnt
from reference_training.methods.eiil import scale_slopes, split_environments
from reference_training.methods.end import end_terms
from reference_training.methods.hex import residual
from reference_training.methods.lwbc import LWBC
from reference_training.methods.pgi import PGI
from reference_training.methods.rebias import hsic
from reference_training.methods.selecmix import SelecMix
from reference_training.methods.selecmix_labels import SelecMixLabels
from reference_training.methods.softcon import SoftCon
from reference_training.methods.ssa import SSA, accepted
from reference_training.parts.contrastive import log_chances, nt_xent, pair_loss, similarities
from reference_training.parts.selective_mixup import partners
from reference_training.parts.stargan import Critic, Generator, critic_loss, generator_loss
from reference_training.settings import resolve


def close(actual, wanted):
    np.testing.assert_allclose(torch.as_tensor(actual).detach().numpy(), wanted, rtol=1e-5, atol=1e-5)


class Features(nn.Module):
    """A network whose inputs are its features."""

    def __init__(self, width=2):
        super().__init__()
        self.width, self.head = width, nn.Linear(width, 2)
        self.head.load_state_dict({"weight": torch.eye(2, width), "bias": torch.zeros(2)})

    def features(self, inputs):
        return inputs


def test_eiil_takes_the_split_that_maximises_the_objective():
    slopes = scale_slopes(tensor([[0.0, 2], [0, 2], [0, -1], [0, -1]]), tensor([1, 0, 0, 1]))
    close(slopes, [-0.238406, 1.761594, -0.268941, 0.731059])

    def objective(q):
        return ((q * slopes).mean() ** 2 + ((1 - q) * slopes).mean() ** 2) / 2

    assert split_environments(slopes).tolist() == [False, True, False, True]
    close(objective(0.5), 0.061585)
    close(objective(split_environments(slopes).float()), 0.202210)
    close(max(objective(tensor(q)) for q in product([0, 0.3, 0.7, 1.0], repeat=4)), 0.202210)


def test_pgi_penalises_hard_against_easy_and_spares_the_head(start):
    method = start(PGI, [0, 1], model=Features)
    features = tensor([[0.95, 0.05], [0.85, 0.15], [0.6, 0.4], [0.2, 0.8]]).log().requires_grad_()
    penalty = method.penalty(features, tensor([0, 0, 0, 1]), tensor([False, False, True, True]))
    close(penalty, 0.155619)
    penalty.backward()
    assert method.model.head.weight.grad is None
    assert features.grad.any(dim=1).tolist() == [True, True, True, False]


def test_pgi_finds_the_hard_images(start):
    torch.manual_seed(0)
    is_hard = torch.arange(400) < 40
    features = torch.randn(400, 8) + 4 * is_hard[:, None]
    features[:, :2] = torch.where(is_hard[:, None], tensor([0.0, 3]), tensor([3.0, 0]))  # the logits
    method = start(PGI, [0] * 400, model=lambda: Features(8))
    method.data.outputs = lambda *_, **__: features
    list(method.stages())
    assert (method.is_hard == is_hard).float().mean() > 0.95


def test_cnc_contrast():
    def at(*cosines):
        return 3 * tensor([[[c, math.sqrt(1 - c**2)] for c in cosines]])

    close(contrast(at(1)[:, 0], at(0.8, 0.6), at(0.5), 0.1), 1.169846)


def test_cnc_tuples_hold_the_four_kinds_of_image(start):
    rng = np.random.default_rng(0)
    classes, predicted = rng.integers(3, size=(2, 300))
    method = start(CnC, classes, set_size=5, batch_size=120)
    tuples = next(method.tuples(predicted)(rng)).reshape(6, 4, 5)
    for target, (anchors, positives, negatives, others) in zip([0, 1, 2] * 2, tuples, strict=True):
        assert {*classes[anchors], *predicted[anchors], *classes[positives], *predicted[negatives]} == {
            target
        }
        assert target not in {*predicted[positives], *classes[negatives]}
        assert {*classes[others], *predicted[others]} == {predicted[positives[0]]}
    faultless = next(method.tuples(classes)(rng)).reshape(6, 4, 5)
    assert (classes[faultless[:, 2:]] != classes[faultless[:, :1]]).all()


def test_on_a_partial_benchmark_cnc_gains_nothing_from_how_the_images_were_chosen(start):
    """Conflicting images are a fifth of those at hand, and a hundredth of all."""
    method = start(CnC, [0, 1] * 50, set_size=10, batch_size=4000)
    method.data._frequency = np.where(np.arange(100) < 20, 1, 24.75)
    anchors = next(method.tuples(method.data.classes)(np.random.default_rng(0))).reshape(-1, 4, 10)[:, 0]
    assert (anchors < 20).mean() == pytest.approx(0.01, abs=0.008)


def test_lwbc():
    method = LWBC()
    close(method.weights(tensor([0, 0.25, 1])), [50, 3.703704, 0.980392])
    votes, teacher = torch.zeros(1, 2, 2), 2.5 * tensor([[0.6, 0.4], [0.9, 0.1]]).log()
    assert method.imitation(votes, teacher, tensor([[True, True]])) == 0
    divergence = 0.9 * math.log(0.9 / 0.5) + 0.1 * math.log(0.1 / 0.5)
    close(method.imitation(votes, teacher, tensor([[True, False]])), 2.5**2 * divergence / 4)


def test_ssa_lets_no_group_outgrow_the_smallest():
    groups, confidence = tensor([0, 0, 1, 1, 1, 2, 2, 2]), tensor([1, 0.99, 0.5, 0.7, 0.6, 0.99, 0.96, 0.9])
    assert accepted(tensor([8, 3, 2]), groups, confidence, 0.95).int().tolist() == [0, 0, 0, 1, 0, 1, 1, 0]


def test_ssa_does_not_wait_for_a_cell_that_validation_lacks(toy):
    val = toy.table["split"] == 1
    lacking = toy.table.drop(toy.table.index[val][toy.split("val").cells == 7])
    config, method = resolve(SSA, "quick", {"model": "mlp", "resolution": 4})
    method.start(Context.open(replace(toy, table=lacking), config, Hardware(torch.device("cpu")), method))
    counts = method.no_counts + tensor([5, 1, 5, 5, 5, 5, 5, 0])
    assert accepted(counts, tensor([1, 1, 7]), tensor([0.99, 0.5, 0.99]), 0.95).tolist() == [
        True,
        False,
        False,
    ]


def test_ssa_labels_no_image_by_a_predictor_that_trained_on_it(toy):

    config, method = resolve(SSA, "quick", {"model": "mlp", "resolution": 4, "batch_size": 4096})
    method.start(Context.open(toy, config, Hardware(torch.device("cpu")), method))
    labelled, outputs = [], method.data.outputs
    method.data.outputs = lambda model, rows: labelled.append(set(rows)) or outputs(model, rows=rows)
    trained = [set(next(stage.sampler(np.random.default_rng(0)))) for stage in method.stages()][:-1]
    assert len(trained) == 3
    for seen, held_out in zip(trained, labelled, strict=True):
        assert held_out == set(range(len(method.data))) - seen
    val = toy.split("val")
    assert method.cells(tensor(val.targets), tensor(val.bias_values)).tolist() == val.cells.tolist()


def test_disent(start):
    method = start(DisEnt, [0, 1], model=lambda: Features(4))
    plain, swapped = (
        method.weighted(tensor(0.25), *-tensor(chances).log()) for chances in ([0.6, 0.9], [0.5, 0.8])
    )
    close([plain, swapped, plain + method.swap_weight * swapped], [0.264724, 0.440511, 0.308775])
    halves, targets = [torch.randn(2, 2, requires_grad=True) for _ in range(2)], tensor([0, 1])
    for own, losses in enumerate(method.head_losses(*halves, targets, targets)):
        gradients = torch.autograd.grad(losses.sum(), halves, allow_unused=True)
        assert [gradient is not None for gradient in gradients] == [own == 0, own == 1]


def test_selecmix():
    points, targets = tensor([[1, 0], [0.6, 0.8], [0, 1]]), tensor([0, 0, 1])
    close(log_chances(points, 0.2).exp()[[0, 1], [1, 0]], [0.952574, 0.268941])
    close(SelecMix().judge_loss(points, targets), 0.133163)
    assert partners(similarities(points), targets, within_class=False).tolist() == [2, 2, 1]
    assert partners(similarities(points) - 2, targets, within_class=False).tolist() == [2, 2, 1]
    assert partners(-similarities(points), targets, within_class=True).tolist() == [1, 0, 2]


def test_selecmix_with_labels_takes_the_first_partner_or_none(start):
    targets = tensor([0, 0, 0, 1, 1])
    method = start(SelecMixLabels, targets.tolist(), [0, 1, 1, 1, 1])
    pool = Batch(None, targets, torch.arange(5), 0)
    assert partners(method.preference(pool, 5, alike=False), targets, True).tolist() == [1, 0, 0, 3, 4]
    assert partners(method.preference(pool, 5, alike=True), targets, False).tolist() == [0, 3, 3, 1, 1]


def test_end():
    cosines = similarities(tensor([[1, 0], [0.6, 0.8], [0, 1], [0.28, 0.96]]))
    close(end_terms(cosines, tensor([0, 0, 1, 1]), tensor([0, 1, 1, 0]), 2), [0.54, 0.11])
    close(end_terms(cosines, torch.arange(4), torch.arange(4), 4), [0, 0])


def test_hex():
    close(residual(tensor([[2.0], [0], [3]]), tensor([[1.0], [1], [0]]), 1e-9), [[1], [-1], [3]])
    logits, texture = torch.randn(2, 20, 3, generator=torch.Generator().manual_seed(0))
    close(texture.T @ residual(logits, texture, 1e-9), np.zeros((3, 3)))


def test_rebias():
    u = tensor([[0.0], [1], [2], [3]])
    close([hsic(u, other, 1) for other in (u, u[[0, 2, 1, 3]], 0 * u)], [0.113585, -0.108441, 0])
    assert hsic(u[:3], u[:3], 1) == 0
    close(hsic(100 * u, u, None), hsic(u, u, None))


@pytest.mark.parametrize("scale", [1, 0.01])
def test_softcon(scale):
    distances = scale * tensor([[0, 0.2, 0.8], [0, 0, 0], [1e-9, 0, 0]])
    close(3 * pair_loss(log_chances(tensor([[1, 0], [0.8, 0.6], [0.6, 0.8]]), 0.07), distances), 2.341558)


def test_softcon_draws_by_capped_rarity(start):
    features = F.one_hot(tensor([0, 0, 0, 0, 1, 0, 1])).float()
    copies = start(SoftCon, [0, 0, 0, 0, 0, 1, 1], rarity_cap=3).copies(features)
    assert copies == pytest.approx([0.2, 0.2, 0.2, 0.2, 0.6, 0.5, 0.5], abs=0.01)


def test_cdvg_contrast():
    views = tensor([[1, 0], [0, 1], [0.6, 0.8], [0.8, 0.6]])
    close(
        [nt_xent(views, 0.5), nt_xent(views, 0.01), nt_xent(torch.ones(4, 2), 0.5)], [1.270714, 28, 1.098612]
    )


def test_stargans_losses_on_a_linear_critic():
    """Realness is the sum of an image's 4 values, so its slope's length is 2. Classes are guessed evenly."""

    def critic(images):
        return images.sum(dim=(1, 2, 3)), images.new_zeros(len(images), 2)

    real, classes = torch.ones(3, 1, 2, 2), tensor([0, 1, 1])
    close(critic_loss(critic, real, classes, 0.25 * real), 1 - 4 + math.log(2) + 10 * (2 - 1) ** 2)
    halving = generator_loss(critic, real, real / 2, 1 - classes, real / 4, 10)
    close(halving, -2 + math.log(2) + 10 * 0.75)


def test_stargan_has_the_published_size():
    """The authors' code prints these counts for its defaults: five domains at 128 pixels."""
    with torch.device("meta"):
        networks = Generator(5, 64, 6), Critic(5, 64, 6, 128)
    assert [sum(p.numel() for p in n.parameters()) for n in networks] == [8_430_528, 44_762_048]
