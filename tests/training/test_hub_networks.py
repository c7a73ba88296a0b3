"""timm's and transformers' models, from tiny random ones in a folder or in a stand-in for the Hub's cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
import torchvision

from multiceleba import UserError
from multiceleba.benchmark import store
from multiceleba.benchmark.record import Preprocessing
from reference_training import load_model, train
from reference_training.networks.classifier import Architecture, Classifier, save_model
from reference_training.networks.tensor_files import read_tensors, write_tensors
from reference_training.runs.submission import describe_runs

pytestmark = pytest.mark.usefixtures("quick_reports")
TINY = {"resolution": 32, "batch_size": 8, "steps": 2, "eval_every": 2, "select": "last", "lr": 0.01}
TINY |= {"precision": "float32", "benchmark": "folder", "root": ".", "preset": "quick", "out": "run"}
MEAN, STD = [0.1, 0.2, 0.3], [0.5, 0.6, 0.7]
VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT |= {"image_size": 16, "patch_size": 8}


@pytest.fixture(autouse=True)
def _place(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "formats/v1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def publish(commit="a" * 40, repository="owner--vit", **config):
    """A new commit of a ViT for 160 pixels, as the Hub's cache would hold it."""
    network, home = timm.create_model("test_vit", depth=1), Path(f"hub/models--{repository}")
    for folder in ("refs", f"snapshots/{commit}"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    (home / "refs/main").write_text(commit)
    described = {"input_size": [3, 160, 160], "fixed_input_size": True, "mean": MEAN, "std": STD}
    described |= {"classifier": "head", "first_conv": "patch_embed.proj"}
    config = {"architecture": "test_vit", "model_args": {"depth": 1}, "pretrained_cfg": described} | config
    (home / "snapshots" / commit / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(network.state_dict(), home / "snapshots" / commit / "model.safetensors")
    return network.eval()


def made(name, size):
    return Classifier(Architecture(name, 2, Preprocessing(size=size)), pretrained=True).eval()


def ours_and_theirs(size):
    """The same pixels, normalised as the benchmark's are and as the network's were."""
    pixels, inputs = torch.rand(2, 3, size, size), Preprocessing()
    return [
        torchvision.transforms.Normalize(*pair)(pixels) for pair in ((inputs.mean, inputs.std), (MEAN, STD))
    ]


def test_a_hub_model_has_its_weights_and_normalisation_and_loads_without_the_hub():
    theirs, model, (images, their_images) = publish(), made("hf-hub:owner/vit", 160), ours_and_theirs(160)
    wanted = theirs.forward_head(theirs.forward_features(their_images), pre_logits=True)
    torch.testing.assert_close(model.features(images), wanted, atol=1e-4, rtol=0)
    save_model(model, Path("saved.safetensors"))
    shutil.rmtree("hub")
    assert torch.equal(load_model("saved.safetensors")(images), model(images))


def test_new_weights_on_the_hub_are_a_new_run():
    for commit, earlier_runs in (("a", 0), (None, 0), ("b", 1)):
        if commit:
            publish(commit * 40)
        train("erm", model="hf-hub:owner/vit", **TINY)
        assert len(list(Path().glob("earlier-*"))) == earlier_runs
    described = describe_runs([Path("run")], store.load("folder", ".").record)[0]
    assert described["backbone"] == described["pretraining"] == "hf-hub:owner/vit"


@pytest.mark.parametrize(
    ("name", "repository"), [("hf-hub:owner/vit", "owner--vit"), ("test_vit", "timm--test_vit.r160_in1k")]
)
def test_pickled_weights_are_not_read(name, repository):
    network, home = publish(repository=repository), Path(f"hub/models--{repository}")
    snapshot, absent = home / "snapshots" / ("a" * 40), home / ".no_exist" / ("a" * 40)
    torch.save(network.state_dict(), snapshot / "pytorch_model.bin")
    absent.mkdir(parents=True)
    (snapshot / "model.safetensors").rename(absent / "model.safetensors")
    with pytest.raises(UserError, match="they are not read"):
        made(name, 32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "evil.py:f"}, "runs no code"),
        ({"model": "evil:f"}, "Unknown model"),
        ({"blueprint": {"architecture": "hf-hub:owner/other"}}, "no model that this timm knows"),
        ({"blueprint": {"architecture": "test_vit", "model_args": {"checkpoint_path": "x"}}}, "could load"),
    ],
)
def test_a_model_file_cannot_name_what_to_run(changes, message, monkeypatch):
    Path("evil.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(".")
    tensors, record = read_tensors(Path("finished/model.safetensors"))
    write_tensors(Path("m.safetensors"), tensors, json.loads(record) | {"model": "hf-hub:a/b"} | changes)
    with pytest.raises(UserError, match=message):
        load_model("m.safetensors")
    assert not Path("ran").exists()


def test_a_vits_file_fits_any_size_as_timm_would_fit_it():
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), "w.safetensors")
    from_file = {"pretrained": True, "pretrained_cfg_overlay": {"file": "w.safetensors"}}
    theirs = timm.create_model("test_vit", img_size=48, num_classes=0, **from_file)
    ours = Classifier(Architecture("test_vit", 2, Preprocessing(size=48)))
    ours.load_backbone(Path("w.safetensors"))
    torch.testing.assert_close(ours.backbone.state_dict(), theirs.state_dict())


def saved(kind, **fields):
    """A transformers model in the folder `private`, with an image processor's file."""
    import transformers

    kind = getattr(transformers, kind)
    network = kind(kind.config_class(**fields)).eval()
    network.save_pretrained("private", max_shard_size="8KB")
    Path("private/preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return network


TOWERS = {"vision_config": VIT, "text_config": VIT | {"vocab_size": 8}}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}
ANY_SIZE = {"interpolate_pos_encoding": True}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("kind", "fields", "features"),
    [
        ("Dinov2Model", VIT, lambda m, x: m(x).pooler_output),
        ("ViTForImageClassification", VIT, lambda m, x: m.vit(x, **ANY_SIZE).last_hidden_state[:, 0]),
        ("ResNetForImageClassification", STAGES, lambda m, x: m.resnet(x).pooler_output.flatten(1)),
        ("ConvNextModel", STAGES, lambda m, x: m(x).pooler_output),
        ("CLIPModel", TOWERS, lambda m, x: m.vision_model(x, **ANY_SIZE).pooler_output),
        ("SiglipModel", TOWERS, lambda m, x: m.vision_model(x, **ANY_SIZE).pooler_output),
    ],
)
def test_transformers_models_give_their_own_features_at_another_size(kind, fields, features):
    theirs, (images, their_images) = saved(kind, **fields), ours_and_theirs(32)
    model = made("transformers:private", 32)
    torch.testing.assert_close(model.features(images), features(theirs, their_images), atol=1e-4, rtol=1e-4)
    save_model(model, Path("saved.safetensors"))
    shutil.rmtree("private")
    assert torch.equal(load_model("saved.safetensors")(images), model(images))


@pytest.mark.integration
def test_dinov2_is_trained_saved_and_loaded_by_another_process():
    import transformers

    start, name = saved("Dinov2Model", **VIT), f"transformers:{Path.cwd()}/private"
    train("logit-adjustment", model=name, **TINY)
    trained = load_model("run").backbone.network
    assert not torch.equal(trained.embeddings.cls_token, start.embeddings.cls_token)
    assert (
        json.loads(Path("run/config.json").read_text())["versions"]["transformers"]
        == transformers.__version__
    )
    shutil.rmtree("private")
    assert "private" not in str(describe_runs([Path("run")], store.load("folder", ".").record)[0])
    assert b"private" not in Path("run/model.safetensors").read_bytes()

    script = """from multiceleba import MultiCelebA
from reference_training import load_model
images = next(iter(MultiCelebA(".", "test", benchmark="folder").loader(size=32)))[0]
print(load_model("run")(images).softmax(dim=1)[:, 1].tolist())"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    stored = pd.read_csv("run/predictions-test.csv")["prob_1"].tolist()
    assert json.loads(printed) == pytest.approx(stored, abs=1e-4)


@pytest.mark.integration
def test_a_transformers_module_has_its_normalisation_and_a_lasting_identity():
    kind = type(saved("Dinov2Model", **VIT))
    for _ in range(2):
        train("erm", model=kind.from_pretrained("private"), **TINY)
    assert not list(Path().glob("earlier-*"))
    model = load_model("run", model=kind(kind.config_class(**VIT)))
    assert model.architecture.normalisation == (pytest.approx(MEAN), pytest.approx(STD))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "evil", "auto_map": {"AutoConfig": "evil.Config"}}, "never run"),
        ({"model_type": "timm_wrapper"}, "wraps another model"),
        ({"num_hidden_layers": 2, "out_features": None, "out_indices": None}, "would stay random"),
    ],
)
def test_remote_code_and_partial_weights_are_refused(changes, message):
    saved("Dinov2Model", **VIT)
    Path("private/evil.py").write_text("open('ran', 'w').close()")
    config = Path("private/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        made("transformers:private", 32)
    assert not Path("ran").exists()
