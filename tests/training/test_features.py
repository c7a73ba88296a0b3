"""Cached features are the backbone's, are computed once, and never outlive what decided them."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from reference_training import load_features, load_model, methods, predict, train
from reference_training.config.resolve import resolve
from reference_training.features import cache
from reference_training.networks.pooling import Pooled, on_grid
from tests.brief_settings import BRIEF

pytestmark = pytest.mark.usefixtures("quick_reports")
NETWORK = {"benchmark": "toy", "model": "mlp", "resolution": 16, "precision": "float32"}
NEED_PIXELS = {"cdvg", "hex", "rebias", "softcon"}


@pytest.fixture
def root(tiny_root, tmp_path):
    return shutil.copytree(tiny_root, tmp_path / "root", ignore=shutil.ignore_patterns("features"))


@pytest.fixture
def computed(monkeypatch):
    """The sizes of the parts that go through the backbone."""
    sizes, compute = [], cache.FeatureCache._computed

    def counting(self, source, rows, bar):
        sizes.append(len(rows))
        return compute(self, source, rows, bar)

    monkeypatch.setattr(cache.FeatureCache, "_computed", counting)
    monkeypatch.setattr(cache, "PART_ROWS", 32)
    return sizes


def colour_means():
    return nn.AdaptiveAvgPool2d(1)


def test_they_are_the_networks_output_for_each_item_in_order(root):
    images, _, _ = next(iter(MultiCelebA(root, "val", benchmark="toy").loader(999, size=16)))
    features = load_features("val", root=root, **NETWORK | {"model": colour_means})
    np.testing.assert_allclose(features, images.mean(dim=(2, 3)), atol=1e-5)


def test_only_missing_and_damaged_parts_are_computed_again(root, computed, cli):
    first = load_features("val", root=root, **NETWORK)
    assert computed == [32, 32, 6]
    parts = sorted(root.glob("features/*/*.safetensors"))
    parts[0].write_bytes(parts[0].read_bytes()[:-4] + b"\1\2\3\4")
    parts[2].unlink()
    np.testing.assert_array_equal(load_features("val", root=root, **NETWORK), first)
    assert computed[3:] == [32, 6]
    assert parts[0].parent.name in cli("list", "--root", root)


def test_other_labels_share_them_and_other_images_or_weights_do_not(root, computed, tmp_path):
    def computes(**changes):
        computed.clear()
        load_features("val", root=root, **NETWORK | changes)
        return bool(computed)

    toy = store.load("toy", root)
    relabelled = toy.table.assign(target=1 - toy.table["target"])
    store.save(type(toy).assemble(replace(toy.record, name="other"), relabelled), root)
    assert [computes(), computes(), computes(benchmark="other")] == [True, False, False]
    assert all(computes(**c) for c in ({"resolution": 8}, {"input_scale": 2}, {"precision": "bfloat16"}))
    network = nn.Conv2d(3, 2, 1)
    assert [computes(model=network), computes(model=network)] == [True, False]
    nn.init.ones_(network.weight)
    assert computes(model=network)


def test_an_edited_image_gets_new_features(cli, tmp_path):
    rows = [(f"{n}.bmp", ("train", "val", "test")[n % 3], n // 3 % 2, n // 6) for n in range(12)]
    for number, (name, *_) in enumerate(rows):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(name)
    pd.DataFrame(rows, columns=["path", "split", "target", "site"]).to_csv("own.csv", index=False)
    cli("build", "--table", "own.csv", "--name", "own", "--biases", "site")
    settings = NETWORK | {"benchmark": "own", "model": colour_means}
    before = load_features(**settings)
    Image.new("RGB", (8, 8), "white").save("0.bmp")
    assert (load_features(**settings) != before).any(axis=1).tolist() == [True, False, False, False]


@pytest.mark.parametrize("name", sorted(methods.summaries().keys() - NEED_PIXELS))
def test_each_method_saves_a_network_that_gives_its_predictions_from_images(tiny_root, name):
    brief = BRIEF.get(name, {}) | ({"fits": 1, "tune_class_weights": False} if "dfr" in name else {})
    run = train(name, "features", root=tiny_root, steps=3, batch_size=16, **NETWORK, **brief)
    own = pd.read_csv(Path(run, "predictions-test.csv"))
    np.testing.assert_allclose(predict(run, root=tiny_root)["prob_1"], own["prob_1"], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        *((name, {}, "needs pixels") for name in sorted(NEED_PIXELS)),
        ("lisa", {"mixing": "cutmix"}, "needs pixels"),
        ("erm", {"flip": True}, "cannot be augmented"),
        ("erm", {"grid": 2}, "gives none"),
        ("erm", {"weights": "."}, "no finished run"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(tiny_root, name, settings, cause):
    with pytest.raises(UserError, match=cause):
        train(name, "features", root=tiny_root, **NETWORK, **settings)
    assert not Path("runs").exists()


def test_dfr_on_an_earlier_run_keeps_that_runs_backbone(root, cli):
    erm = train("erm", "quick", root=root, steps=3, batch_size=16, **NETWORK | {"input_scale": 0.5})
    place = ("--root", root, "--benchmark", "toy", "--out", "dfr", "--fits", 1, "--no-tune-class-weights")
    cli("train", "--method", "dfr", "--preset", "features", "--weights", erm.folder, *place)
    images, before, after = torch.randn(4, 3, 16, 16), load_model(erm), load_model("dfr")
    raw = after.features(images) * after.standardise.deviation + after.standardise.mean
    torch.testing.assert_close(raw, before.features(images))


def test_a_grid_averages_the_boxes_of_a_map_and_of_patch_tokens():
    images = torch.rand(2, 3, 32, 32)
    boxes = images.unflatten(3, (2, 16)).unflatten(2, (2, 16)).mean(dim=(3, 5)).flatten(1)
    torch.testing.assert_close(on_grid(Pooled(nn.Identity(), {}), images, 2), boxes)
    vit = timm.models.VisionTransformer(32, 8, embed_dim=6, depth=1, num_heads=1, reg_tokens=2).eval()
    top_left = vit.forward_intermediates(images, 1, norm=True, intermediates_only=True)[0][..., :2, :2]
    torch.testing.assert_close(on_grid(vit, images, 2)[:, ::4], top_left.mean(dim=(2, 3)))


def test_a_flag_outranks_the_earlier_run_even_if_it_repeats_the_presets_value(root, cli):
    erm = train("erm", "quick", root=root, steps=1, batch_size=16, **NETWORK | {"input_scale": 0.5})
    place = ("--root", root, "--benchmark", "toy", "--out", "head", "--steps", 1)
    cli(
        "train", "--method", "erm", "--preset", "features", "--weights", erm.folder, "--input-scale=1", *place
    )
    assert load_model("head").architecture.input_scale == 1


def test_a_run_does_not_take_the_folder_of_its_own_first_weights(root):
    first = train("erm", "features", root=root, steps=1, **NETWORK)
    with pytest.raises(UserError, match="whose weights it starts from"):
        train("erm", "features", root=root, steps=2, weights=first, **NETWORK)
    assert list(Path(first).parent.iterdir()) == [Path(first)]


def test_a_read_only_root_gives_those_that_it_has_and_the_rest_are_kept_elsewhere(
    root, computed, monkeypatch
):
    val = load_features("val", root=root, **NETWORK)
    before = sorted(root.rglob("*"))
    monkeypatch.setattr("reference_training.features.listing.default_root", lambda: Path("own"))
    monkeypatch.setattr("os.access", lambda path, mode: root not in Path(path).parents)
    np.testing.assert_array_equal(load_features("val", root=root, **NETWORK), val)
    first, again = (load_features("test", root=root, **NETWORK) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert (computed, sorted(root.rglob("*"))) == ([32, 32, 6] * 2, before)


def test_a_named_backbone_has_its_own_weights_though_the_run_has_the_same_network(root, rig):
    erm = train("erm", "quick", root=root, steps=2, batch_size=16, **NETWORK)
    network = {"model": "mlp", "precision": "float32", "weights": erm}
    method = rig.start_on(methods.find("erm"), store.load("toy", root), **network)
    own, named = (method.context.frozen_features(model)[1] for model in (None, "mlp"))
    np.testing.assert_array_equal(named, load_features("val", root=root, **NETWORK))
    assert not torch.equal(own, named)


def test_no_backbone_that_has_seen_imagenet9_is_used_unasked():
    def is_pretrained(**settings):
        return resolve(methods.find("erm"), "features", {"benchmark": "imagenet9"} | settings, "imagenet9")[
            0
        ].pretrained

    with pytest.raises(UserError, match="has seen the images"):
        is_pretrained()
    assert (is_pretrained(weights="own.safetensors"), is_pretrained(pretrained=True)) == (False, True)
