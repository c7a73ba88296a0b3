"""The methods that use no bias labels, against the output of their authors' code."""

import numpy as np
import torch
from torch import nn, tensor

from reference_training.methods import _selective_mixup as selective_mixup
from reference_training.methods import cnc, pgi, rebias, selecmix
from reference_training.methods.debian import DebiAN
from reference_training.methods.disent import DisEnt
from reference_training.methods.eiil import EIIL
from reference_training.methods.jtt import JTT
from reference_training.methods.lff import LfF
from reference_training.methods.selecmix_labels import SelecMixLabels
from reference_training.methods.softcon import SoftCon
from tests.training.authors import each_case, load, network, start, tensors, without_statistics
from tests.training.rig import PLAIN_SGD, Unchanged, close, identity_head, tiny_backbone


@each_case("jtt")
def test_jtt_equals_the_authors_code(rig, case):
    logits = np.eye(2)[case.inputs["predicted"]]
    method = rig.start(JTT, case.inputs["y"], x=logits, repeats=case.settings["repeats"], batch_size=20_000)
    identity_head(method.model)
    *_, stage = method.stages()
    shares = np.bincount(rig.drawn(stage.sampler, 3).ravel()) / 60_000
    copies = shares * (
        len(logits) + case.settings["up_weight"] * (logits.argmax(1) != case.inputs["y"]).sum()
    )
    close({"copies": copies.round()}, case.expected)


@each_case("eiil")
def test_eiil_splits_as_the_authors_code(rig, case):
    classes = np.array(case.inputs["y"])
    method = rig.start(EIIL, classes, x=np.outer(case.inputs["logits"], [0, 1]))
    identity_head(method.model)
    list(method.stages())
    names = np.array(method.groups.names)[method.groups.labels].tolist()
    for theirs in np.array(case.expected["environment"]), np.array(case.expected["membership"]) > 0.5:
        assert names in [
            [f"class {y}, environment {side}" for y, side in zip(classes, sides, strict=True)]
            for sides in (theirs.astype(int), 1 - theirs)
        ]


@each_case("lff")
def test_lff_equals_the_authors_code(rig, case):
    method = start(rig, LfF, case)
    networks = {"model": network(method.model), "biased": network(method.twin.network)}
    final, history = load(networks, case.inputs["init"]), method.twin.difficulty
    losses = rig.train(method, case.inputs["batches"])
    smoothed = {"biased": history.biased.smoothed, "model": history.debiased.smoothed}
    close({"loss": losses, "smoothed": smoothed, "final": final}, case.expected)


@each_case("disent")
def test_disent_equals_the_authors_code(rig, case):
    method = start(rig, DisEnt, case)
    intrinsic, bias = method.model.backbone
    networks = {"intrinsic": tensors(intrinsic, method.model.head), "bias": tensors(bias, method.bias_head)}
    final, history = load(networks, case.inputs["init"]), method.difficulty
    rig.give(torch, "randperm", tensor(case.inputs["permutations"]))
    losses = rig.train(method, case.inputs["batches"])
    smoothed = {"intrinsic": history.debiased.smoothed, "bias": history.biased.smoothed}
    close({"loss": losses, "smoothed": smoothed, "final": final}, case.expected)


@each_case("debian")
def test_debian_equals_the_authors_code(rig, case):
    method, minimised = start(rig, DebiAN, case), rig.watch_minimised()
    networks = {"model": network(method.model), "discoverer": network(method.discoverer)}
    final = load(networks, case.inputs["init"])
    losses = rig.train(method, np.hstack([case.inputs["model_batches"], case.inputs["discoverer_batches"]]))
    close({"loss": losses, "discoverer_loss": minimised[1::2], "final": final}, case.expected, 1e-4)


@each_case("cnc")
def test_cnc_equals_the_authors_code(rig, case):
    method, pulls = start(rig, cnc.CnC, case), rig.watch(cnc, "contrast")
    *_, stage = method.stages()
    final = load(network(method.model), case.inputs["init"])
    losses = rig.train(method, case.inputs["batches"], stage)
    parts = method.contrast * torch.stack(pulls).view(-1, 2).sum(dim=1)
    close({"loss": losses, "contrastive_part": parts, "final": final}, case.expected)


@each_case("pgi")
def test_pgi_equals_the_authors_code(rig, monkeypatch, case):
    inputs, count = case.inputs, len(case.inputs["y"])
    method = start(rig, pgi.PGI, case, backbone=None, partition_steps=1, ramp=0, **PLAIN_SGD)
    head = load({"w": method.model.head.weight, "b": method.model.head.bias}, inputs["head"])
    splitters = [nn.Linear(len(inputs["x"][0]), 1) for _ in set(inputs["y"])]
    load({"w": splitters[0].weight, "b": splitters[0].bias}, inputs["splitter"])
    rig.give(pgi, "_partition_network", splitters)
    monkeypatch.setattr(pgi, "_PARTITION_BATCH", count)  # It then has each of a class's images equally often.
    minimised, penalties = rig.watch_minimised(), rig.watch(pgi.PGI, "penalty")
    *_, stage = method.stages()
    # Their cost is half of ours, which makes no difference to Adam.
    actual = {"split_cost": minimised[0] / 2, "split_gradient": splitters[0].weight.grad / 2}

    method.is_hard, features = tensor(inputs["is_hard"]).bool(), tensor(inputs["x"], requires_grad=True)
    actual["loss"] = rig.step(method, range(count), 1, stage, features)
    actual |= {"penalty": penalties[0], "feature_gradient": features.grad}
    actual["head_gradient"] = (tensor(inputs["head"]["w"]) - head["w"]) / PLAIN_SGD["lr"]
    load(head, inputs["head"])
    actual["classification"] = rig.step(method, range(count), 0, stage)  # The penalty's weight starts at 0.
    close(actual, case.expected)


@each_case("rebias")
def test_rebias_equals_the_authors_code(rig, case):
    method = start(
        rig, rebias.ReBias, case, backbone=lambda name: tiny_backbone(4, 3 if "bag" in name else 6)
    )
    final = load({"model": network(method.model), "biased": network(method.biased)}, case.inputs["init"])
    minimised, hsic = rig.watch_minimised(), rig.watch(rebias, "hsic")
    losses = rig.train(method, case.inputs["batches"])
    actual = {"loss": losses, "biased_loss": minimised[::2], "hsic": torch.stack(hsic).view(-1, 2)}
    close(without_statistics(actual | {"final": final}), without_statistics(case.expected))


@each_case("selecmix")
def test_selecmix_equals_the_authors_code(rig, case):
    inputs, has_judge = case.inputs, "judge" in case.inputs["init"]
    projection = selecmix.projection_head([6, 6, 4])
    rig.give(selecmix, "projection_head", [projection])
    method = start(rig, selecmix.SelecMix if has_judge else SelecMixLabels, case)
    final = {"model": network(method.model)}
    final |= {"judge": tensors(method.judge.backbone)} if has_judge else {}
    final |= {"biased": network(method.twin.network)} if method.base == "lff" else {}
    layers = dict(zip(("w1", "b1", "w2", "b2"), projection.parameters(), strict=True))
    load(final | {"projection": layers}, inputs["init"])
    coins, shares = 1 - tensor(inputs["within_class"]).float(), tensor(inputs["draws"])[..., None]
    rig.give(torch, "rand", (d for pair in zip(coins, shares[..., None, None], strict=True) for d in pair))
    minimised, partners = rig.watch_minimised(), rig.watch(selective_mixup, "partners")
    images = tensor(inputs["x"]).view(-1, 1, 2, 2)
    losses = [rig.step(method, pool, images=images[pool]) for pool in inputs["pools"]]
    actual = {"loss": losses, "partners": partners, "final": final}
    close(actual | ({"judge_loss": minimised[1::2]} if has_judge else {}), case.expected)


@each_case("softcon")
def test_softcon_equals_the_authors_code(rig, case):
    inputs = case.inputs

    class BiasFeatures(Unchanged):
        def forward(self, images):
            return tensor(inputs["bias_features"])[torch.cdist(images, tensor(inputs["x"])).argmin(dim=1)]

    def backbone(name):
        return (BiasFeatures(), 3) if name == SoftCon.bias_model else tiny_backbone()

    method = start(rig, SoftCon, case, backbone=backbone)
    *_, stage = method.stages()
    final = load(network(method.model), inputs["init"])
    rig.give_views(inputs["views"])
    losses = rig.train(method, np.hstack([inputs["batches"], inputs["contrasted"]]), stage)
    close(without_statistics({"loss": losses, "final": final}), without_statistics(case.expected))
