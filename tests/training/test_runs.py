"""A run as its user sees it: the command, the folder, and what happens when things go wrong."""

import json
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark.record import Preprocessing
from multiceleba.sources.images import ImageReader
from reference_training import load_model, train
from reference_training.feed import Feed, augment
from reference_training.hardware import Hardware
from reference_training.methods.moo import MOO
from reference_training.models import Architecture, Classifier
from reference_training.settings import resolve
from reference_training.stem import folded_convolution


@pytest.fixture
def command(toy_root):
    network = ("--model", "mlp", "--resolution", "16", "--precision", "float32")
    return ("train", "--root", toy_root, "--benchmark", "toy", "--preset", "quick", "--out", "run", *network)


def test_the_folder_holds_everything_and_the_evaluator_agrees(command, cli, toy, toy_root):
    printed = cli(*command, "--steps", "50", "--eval-every", "16", "--weight-lr", "0.05", "--tensorboard")
    record, history = json.loads(Path("run/config.json").read_text()), pd.read_csv("run/metrics.csv")
    assert (record["fingerprint"], record["versions"]["torch"]) == (
        toy.record.fingerprint,
        torch.__version__.split("+")[0],
    )
    assert (record["settings"]["weight_lr"], record["settings"]["batch_size"]) == (0.05, 128)
    assert history["step"].tolist() == [2, 4, 8, 16, 32, 48, 50]
    assert history.filter(like="weight ").sum(axis=1).tolist() == pytest.approx([1] * 7)
    assert list(Path("run/tensorboard").glob("events.*"))
    for plot in ("accuracy.png", "weights.png"):
        with Image.open(Path("run", plot)) as image:
            assert image.width > 500

    evaluate = ("evaluate", "--root", toy_root, "--benchmark", "toy")
    assert cli(*evaluate, "run/predictions-test.csv") in printed
    chosen = history[history["worst"] == history["worst"].max()].iloc[-1]
    val = json.loads(cli(*evaluate, "run/predictions-val.csv", "--split", "val", "--json"))["metrics"]
    assert (val["worst"]["value"], val["unbiased"]["value"]) == pytest.approx(
        (chosen["worst"], chosen["unbiased"])
    )

    model, loader = load_model("run"), MultiCelebA(toy_root, "test", benchmark="toy").loader(size=16)
    classes = torch.cat([model(images).argmax(dim=1) for images, _, _ in loader])
    assert classes.tolist() == pd.read_csv("run/predictions-test.csv")["prediction"].tolist()


def test_the_paper_preset_is_the_papers():
    config, moo = resolve(MOO, "paper", {})
    assert (config.model, config.optimizer, config.momentum, config.batch_size) == (
        "resnet18",
        "sgd",
        0.9,
        512,
    )
    assert (config.lr, config.weight_decay, moo.weight_lr, moo.update_period) == (2e-4, 1, 1e-2, 10)
    assert (config.epochs, config.patience, config.select, config.schedule) == (60, 50, "worst", "constant")
    assert (config.flip, config.shift, config.averaging, config.resolution) == (False, 0, 0, None)
    assert resolve(MOO, "quick", {"epochs": 2})[0].steps is None


@pytest.mark.usefixtures("quick_reports")
def test_test_images_are_read_once_after_all_else(command, cli, toy, monkeypatch):
    read, encoded = [], ImageReader.encoded
    monkeypatch.setattr(
        ImageReader, "encoded", lambda self, row: read.append(self._ids[row]) or encoded(self, row)
    )
    for _ in range(2):
        cli(*command, "--steps", "3")
    test = toy.split("test").ids
    positions = np.flatnonzero(np.isin(read, test))
    assert len(positions) == len(test)
    assert positions[0] >= len(toy.split("train")) + len(toy.split("val"))


@pytest.mark.usefixtures("quick_reports")
def test_patience_ends_a_run(command, cli):
    cli(*command, "--lr", "0.01", "--patience", "0.5", "--eval-every", "8")
    history = pd.read_csv("run/metrics.csv").set_index("step")["worst"]
    assert 16 <= history.index[-1] - history[::-1].idxmax() <= 24  # Half an epoch is about 17 steps.


@pytest.mark.usefixtures("quick_reports")
def test_no_folder_is_ever_overwritten(command, cli, cli_error):
    cli(*command, "--steps", "2")
    before = {path: path.read_bytes() for path in Path("run").glob("[!.]*")}
    assert "steps 2 against 3" in cli_error(*command, "--steps", "3")
    assert "method moo against erm" in cli_error(*command, "--steps", "2", "--method", "erm")
    with filelock.FileLock("run/.lock"):
        assert "Another process" in cli_error(*command, "--steps", "2")
    assert {path: path.read_bytes() for path in Path("run").glob("[!.]*")} == before
    Path("run/config.json").unlink()
    assert "holds other files" in cli_error(*command, "--steps", "2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--optimizer", "sgd", "--lr", "1e12"], "so training has stopped"),
        (["--method", "group-dro"], "Did you mean groupdro"),
        (["--batch-size", "0"], "batch_size"),
        (["--device", "cuda:99"], "Cannot use the device"),
        (["--model", "resnet17"], "Unknown model"),
        (["--weights", "absent.safetensors"], "absent.safetensors"),
    ],
)
@pytest.mark.usefixtures("quick_reports")
def test_a_mistake_is_one_message_and_does_not_block_the_folder(command, cli, cli_error, options, message):
    assert message in cli_error(*command, *options)
    assert not Path("run/predictions-test.csv").exists()
    assert "unbiased" in cli(*command, "--steps", "1")


def test_an_unknown_setting_is_refused_in_python():
    with pytest.raises(UserError, match="Did you mean weight_decay"):
        train("erm", weightdecay=0)


def test_a_killed_process_resumes_a_convolutional_network_exactly(toy_root):
    arguments = ["--root", str(toy_root), "--benchmark", "toy", "--preset", "quick", "--model", "test_resnet"]
    arguments += [
        "--no-pretrained",
        "--resolution",
        "24",
        "--batch-size",
        "32",
        "--steps",
        "60",
        "--optimizer",
        "adamw",
    ]
    script = "import reference_training.loop as loop, multiceleba.train as train"
    script += "; loop.CHECKPOINT_SECONDS = 0; train.main()"
    with subprocess.Popen([sys.executable, "-c", script, *arguments, "--out", "killed"]) as process:
        while process.poll() is None and not list(Path("killed").glob("checkpoints/*.safetensors")):
            time.sleep(0.005)
        process.kill()
    assert not Path("killed/scores.json").exists()
    for out in ("killed", "whole"):
        subprocess.run([sys.executable, "-m", "reference_training", *arguments, "--out", out], check=True)
    assert Path("killed/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert pd.read_csv("killed/metrics.csv").equals(pd.read_csv("whole/metrics.csv"))


def test_torchvisions_weights_give_torchvisions_features():
    theirs, images = torchvision.models.resnet18().eval(), torch.randn(2, 3, 32, 32)
    safetensors.torch.save_file(theirs.state_dict(), "theirs.safetensors")
    ours = Classifier(Architecture("resnet18", 2, Preprocessing())).eval()
    ours.load_backbone(Path("theirs.safetensors"))
    theirs.fc = torch.nn.Identity()
    torch.testing.assert_close(ours.features(images), theirs(images))

    torch.save(theirs.state_dict(), "pickled.pth")
    with pytest.raises(UserError, match="they are not read"):
        ours.load_backbone(Path("pickled.pth"))
    with pytest.raises(UserError, match="does not fit mlp"):
        Classifier(Architecture("mlp", 2, Preprocessing(size=8))).load_backbone(Path("theirs.safetensors"))


def test_a_timm_model_gets_its_own_normalisation():
    inputs, pixels = Preprocessing(size=32), torch.rand(2, 3, 32, 32)
    model = Classifier(Architecture("test_vit", 2, inputs)).eval()
    normalised = torchvision.transforms.Normalize(inputs.mean, inputs.std)(pixels)
    torch.testing.assert_close(
        model.features(normalised), model.backbone((pixels - 0.5) / 0.5), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shape", [(32, 32), (17, 20)])
def test_the_folded_stem_is_the_same_convolution(shape):
    images, kernel = torch.randn(2, 3, *shape).double(), torch.randn(5, 3, 7, 7).double()
    torch.testing.assert_close(
        folded_convolution(images, kernel), F.conv2d(images, kernel, stride=2, padding=3)
    )


def test_augmentation_only_mirrors_and_moves():
    torch.manual_seed(0)
    image = torch.randint(256, (8, 8, 3), dtype=torch.uint8)
    padded = np.pad(image.numpy(), ((1, 1), (1, 1), (0, 0)), mode="edge")
    moved = [padded[y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    allowed = {view.tobytes() for crop in moved for view in (crop, crop[:, ::-1])}
    assert {
        result.numpy().tobytes() for result in augment(image.expand(300, 8, 8, 3), flip=True, shift=1)
    } == allowed


def test_streamed_and_resident_images_are_equal(toy, monkeypatch):
    def images():
        return Feed(toy.split("val"), 16, Hardware(torch.device("cpu"))).images(np.array([7, 300, 7]))

    resident = images()
    monkeypatch.setattr(Hardware, "has_room_for", lambda self, size: False)
    assert torch.equal(images(), resident)
