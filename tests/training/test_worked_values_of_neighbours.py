"""The methods of the paper's other tables and of CDvG's, against values worked out with NumPy in float64."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, tensor

from reference_training.data.split import Batch
from reference_training.methods._selective_mixup import partners
from reference_training.methods.cnc import CnC
from reference_training.methods.eiil import scale_slopes, split_environments
from reference_training.methods.end import end_terms
from reference_training.methods.pgi import PGI, _partition_network
from reference_training.methods.rebias import hsic
from reference_training.methods.selecmix_labels import SelecMixLabels
from reference_training.methods.softcon import SoftCon
from reference_training.methods.ssa import SSA, accepted
from reference_training.parts.contrastive import log_chances, nt_xent, pair_loss, similarities
from reference_training.parts.stargan import Critic, Generator
from tests.training.rig import close, identity_head


def test_eiil_takes_the_split_that_maximises_the_objective():
    slopes = scale_slopes(tensor([[0.0, 2], [0, 2], [0, -1], [0, -1]]), tensor([1, 0, 0, 1]))
    close(slopes, [-0.238406, 1.761594, -0.268941, 0.731059])

    def objective(q):
        return ((q * slopes).mean() ** 2 + ((1 - q) * slopes).mean() ** 2) / 2

    assert split_environments(slopes).tolist() == [False, True, False, True]
    close(objective(0.5), 0.061585)
    close(objective(split_environments(slopes).float()), 0.202210)
    close(max(objective(tensor(q)) for q in product([0, 0.3, 0.7, 1.0], repeat=4)), 0.202210)


def test_pgi_finds_the_hard_images(rig):
    torch.manual_seed(0)
    is_hard = torch.arange(400) < 40
    features = torch.randn(400, 8) + 4 * is_hard[:, None]
    features[:, :2] = torch.where(is_hard[:, None], tensor([0.0, 3]), tensor([3.0, 0]))  # the logits
    method = rig.start(PGI, [0] * 400, x=features)
    identity_head(method.model)
    list(method.stages())
    assert (method.is_hard == is_hard).float().mean() > 0.95


def test_pgis_splitter_has_spectral_norm_throughout_and_no_bias_at_the_end():
    torch.manual_seed(0)
    layers = [layer for layer in _partition_network(8) if isinstance(layer, nn.Linear)]
    close([torch.linalg.matrix_norm(layer.weight, 2) for layer in layers], [1] * 4, 0.02)
    assert [(layer.out_features, layer.bias is None) for layer in layers] == [
        (64, False), (32, False), (21, False), (1, True)
    ]  # fmt: skip


def test_cnc_tuples_hold_the_four_kinds_of_image(rig):
    rng = np.random.default_rng(0)
    classes, predicted = rng.integers(3, size=(2, 300))
    method = rig.start(CnC, classes, x=np.eye(3)[predicted], set_size=5, batch_size=120)
    identity_head(method.model)
    *_, stage = method.stages()
    tuples = rig.drawn(stage.sampler, 1).reshape(6, 4, 5)
    for target, (anchors, positives, negatives, others) in zip([0, 1, 2] * 2, tuples, strict=True):
        assert {*classes[anchors], *predicted[anchors], *classes[positives], *predicted[negatives]} == {
            target
        }
        assert target not in {*predicted[positives], *classes[negatives]}
        assert {*classes[others], *predicted[others]} == {predicted[positives[0]]}
    faultless = next(method.tuples(classes)(rng)).reshape(6, 4, 5)
    assert (classes[faultless[:, 2:]] != classes[faultless[:, :1]]).all()


def test_on_a_partial_benchmark_cnc_gains_nothing_from_how_the_images_were_chosen(rig):
    """Conflicting images are a fifth of those at hand, and a hundredth of all."""
    method = rig.start(CnC, [0, 1] * 50, set_size=10, batch_size=4000)
    rig.set_frequency(method, np.where(np.arange(100) < 20, 1, 24.75))
    anchors = next(method.tuples(method.data.classes)(np.random.default_rng(0))).reshape(-1, 4, 10)[:, 0]
    assert (anchors < 20).mean() == pytest.approx(0.01, abs=0.008)


def test_ssa_lets_no_group_outgrow_the_smallest():
    groups, confidence = tensor([0, 0, 1, 1, 1, 2, 2, 2]), tensor([1, 0.99, 0.5, 0.7, 0.6, 0.99, 0.96, 0.9])
    assert accepted(tensor([8, 3, 2]), groups, confidence, 0.95).int().tolist() == [0, 0, 0, 1, 0, 1, 1, 0]


def test_ssa_does_not_wait_for_a_cell_that_validation_lacks(rig, toy):
    val = toy.table["split"] == 1
    lacking = toy.table.drop(toy.table.index[val][toy.split("val").cells == 7])
    method = rig.start_on(SSA, replace(toy, table=lacking), model="mlp", resolution=4)
    counts = method.no_counts + tensor([5, 1, 5, 5, 5, 5, 5, 0])
    assert accepted(counts, tensor([1, 1, 7]), tensor([0.99, 0.5, 0.99]), 0.95).tolist() == [
        True,
        False,
        False,
    ]


def test_ssa_labels_no_image_by_a_predictor_that_trained_on_it(rig, toy):
    method = rig.start_on(SSA, toy, model="mlp", resolution=4, batch_size=4096)
    labelled, outputs = [], method.data.outputs
    method.data.outputs = lambda model, rows: labelled.append(set(rows)) or outputs(model, rows=rows)
    trained = [set(next(stage.sampler(np.random.default_rng(0)))) for stage in method.stages()][:-1]
    assert len(trained) == 3
    for seen, held_out in zip(trained, labelled, strict=True):
        assert held_out == set(range(len(method.data))) - seen
    val = toy.split("val")
    assert method.cells(tensor(val.targets), tensor(val.bias_values)).tolist() == val.cells.tolist()


def test_selecmix_takes_another_class_even_if_all_its_cosines_are_negative():
    cosines = similarities(tensor([[1, 0], [0.6, 0.8], [0, 1]])) - 2
    assert partners(cosines, tensor([0, 0, 1]), within_class=False).tolist() == [2, 2, 1]


def test_selecmix_with_labels_takes_the_first_partner_or_none(rig):
    targets = tensor([0, 0, 0, 1, 1])
    method = rig.start(SelecMixLabels, targets.tolist(), [[0, 1, 1, 1, 1]])
    pool = Batch(None, targets, torch.arange(5), 0)
    assert partners(method.preference(pool, 5, alike=False), targets, True).tolist() == [1, 0, 0, 3, 4]
    assert partners(method.preference(pool, 5, alike=True), targets, False).tolist() == [0, 3, 3, 1, 1]


def test_end_counts_pairs_in_any_order_and_is_zero_without_them():
    cosines = similarities(tensor([[1, 0], [0.6, 0.8], [0, 1], [0.28, 0.96]]))
    close(end_terms(cosines, tensor([0, 0, 1, 1]), tensor([0, 1, 1, 0]), 2), [0.54, 0.11])
    close(end_terms(cosines, torch.arange(4), torch.arange(4), 4), [0, 0])


def test_rebias_takes_the_median_distance_as_its_width_and_needs_four_images():
    u = tensor([[0.0], [1], [3], [7], [8]])  # The median of the 25 distances is 3.
    close(hsic(100 * u, u, None), hsic(u, u, 3))
    assert hsic(u[:3], u[:3], 1) == 0


def test_softcon_does_not_blow_up_a_weight_left_by_rounding():
    distances = tensor([[0, 0.2, 0.8], [0, 0, 0], [1e-9, 0, 0]])
    close(3 * pair_loss(log_chances(tensor([[1, 0], [0.8, 0.6], [0.6, 0.8]]), 0.07), distances), 2.341558)


def test_softcon_draws_by_capped_rarity(rig):
    features = F.one_hot(tensor([0, 0, 0, 0, 1, 1, 2, 0, 3])).float()
    copies = rig.start(SoftCon, [0, 0, 0, 0, 0, 1, 1, 2, 2], rarity_cap=3).copies(features)
    assert copies == pytest.approx([0.2, 0.2, 0.2, 0.2, 0.6, *[0.5] * 4], abs=0.01)


def test_cdvgs_contrast_is_finite_at_a_low_temperature():
    views = tensor([[1, 0], [0, 1], [0.6, 0.8], [0.8, 0.6]])
    close(
        [nt_xent(views, 0.5), nt_xent(views, 0.01), nt_xent(torch.ones(4, 2), 0.5)], [1.270714, 28, 1.098612]
    )


def test_stargan_gets_the_wanted_class_as_planes_and_halves_an_image_only_down_to_a_pixel(rig):
    generator, images = Generator(3, 4, 1), torch.zeros(2, 3, 8, 8)
    planes = rig.watch(generator.layers, "forward", lambda _, inputs: inputs[:, 3:].mean(dim=(2, 3)))
    generator(images, tensor([2, 0]))
    close(planes, [[[0, 0, 1], [1, 0, 0]]])
    assert [output.shape for output in Critic(3, 4, 5, 8)(images)] == [(2, 1, 1, 1), (2, 3)]


def test_stargan_has_the_published_size():
    """The authors' code prints these counts for its defaults: five domains at 128 pixels."""
    with torch.device("meta"):
        networks = Generator(5, 64, 6), Critic(5, 64, 6, 128)
    assert [sum(p.numel() for p in n.parameters()) for n in networks] == [8_430_528, 44_762_048]
