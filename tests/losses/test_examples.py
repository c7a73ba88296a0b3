"""The examples of docs/own-loop.md, with tiny networks, on cartoons whose biases are easy to see."""

from dataclasses import replace

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from multiceleba.benchmark import store
from reference_training import MOOWeighting
from tests.test_docs import REPOSITORY, examples

pytestmark = pytest.mark.integration
PLAIN, LIGHTNING, TRAINER, ACCUMULATION, FLOAT16, BACKWARD = examples(REPOSITORY / "docs" / "own-loop.md")
SIZE = 16


@pytest.fixture(autouse=True)
def _stand_in(toy, monkeypatch):
    record = replace(
        toy.record, name="multiceleba", preprocessing=replace(toy.record.preprocessing, size=SIZE)
    )
    few = toy.table[(toy.table["split"] > 0) | (toy.table.index % 3 == 0)]
    store.save(replace(toy, table=few, record=record), None)
    monkeypatch.setattr(
        timm, "create_model", lambda *_, **__: nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE**2, 2))
    )
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")


def run(example, names=None):
    names = {"__name__": __name__} if names is None else names
    torch.manual_seed(0)
    for real, small in {"224": str(SIZE), "32": "8", "128": "32", "1e-4": "1e-3"}.items():
        example = example.replace(real, small)
    exec(example, names)
    return names


def report(names):
    return names["test"].evaluate(names["logits"], rows=names["rows"])


def test_plain_pytorch(capsys):
    names = run(PLAIN)
    assert "unbiased" in capsys.readouterr().out
    erm = PLAIN.replace("balanced=True, ", "").replace(
        "criterion(model(images), targets, meta)", "F.cross_entropy(model(images), targets)"
    )
    assert report(names)["CC"] > report(run(erm, {"F": F}))["CC"] + 20
    assert names["criterion"].weights.std() > 0.001


@pytest.mark.parametrize("example", [ACCUMULATION, FLOAT16, BACKWARD], ids=["parts", "float16", "backward"])
def test_the_other_loops_train(example):
    names = run(example, run(PLAIN.replace("range(2)", "range(0)")))
    before = report(names)["unbiased"]
    run(PLAIN[PLAIN.index("model.eval()") :], names)
    assert report(names)["unbiased"] > before + 10
    assert names.get("weighting", names["criterion"]).weights.std() > 0


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning():
    names = run(LIGHTNING)
    weighting = names["classifier"].criterion
    assert report(names)["CC"] > 60
    saved = torch.load(names["trainer"].checkpoint_callback.best_model_path, weights_only=True)["state_dict"]
    assert saved["criterion._extra_state"] == names["trainer"].global_step
    assert saved["criterion.multiplier"] == weighting.multiplier > 0


@pytest.mark.filterwarnings("ignore:'pin_memory'")
def test_the_hugging_face_trainer():
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    tiny = ResNetConfig(embedding_size=32, hidden_sizes=[32], depths=[1], layer_type="basic")
    ResNetForImageClassification(tiny).save_pretrained("microsoft/resnet-18")  # A folder goes before the Hub.
    adjusted, erm = (
        report(run(TRAINER.replace("from_dataset(train)", f"from_dataset(train, strength={strength})")))
        for strength in (1, 0)
    )
    assert adjusted["CC"] > erm["CC"] + 20


def test_moo_takes_forward_mode_through_a_model_of_transformers():
    from transformers import ViTConfig, ViTForImageClassification

    tiny = ViTConfig(image_size=SIZE, hidden_size=24, num_hidden_layers=1, intermediate_size=8)
    model, weighting = ViTForImageClassification(tiny), MOOWeighting(2)
    inputs = {"pixel_values": torch.randn(8, 3, SIZE, SIZE)}
    weighting(model, inputs, torch.arange(8) % 2, torch.arange(8) // 4).backward()
    assert weighting._slopes.forward_mode
    squared = sum(parameter.grad.square().sum() for parameter in model.parameters())
    torch.testing.assert_close(weighting.multiplier, 0.01 * squared)
