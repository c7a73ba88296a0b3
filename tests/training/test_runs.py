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
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from multiceleba import MultiCelebA, UserError
from multiceleba.sources.images import ImageFiles
from reference_training import load_model, train
from reference_training.config.resolve import resolve
from reference_training.methods.moo import MOO
from reference_training.runs import folder as run_folder


@pytest.fixture
def command(toy_root):
    network = ("--model", "mlp", "--resolution", "16", "--precision", "float32")
    return ("train", "--root", toy_root, "--benchmark", "toy", "--preset", "quick", "--out", "run", *network)


def test_the_folder_holds_everything_and_the_evaluator_agrees(command, cli, rig, toy, toy_root):
    plots = rig.watch(run_folder, "curves_png", lambda png, steps, curves, *_: (png, steps, curves))
    printed = cli(*command, "--steps", "50", "--eval-every", "16", "--weight-lr", "0.05", "--tensorboard")
    record, history = json.loads(Path("run/config.json").read_text()), pd.read_csv("run/metrics.csv")
    assert (record["fingerprint"], record["versions"]["torch"]) == (
        toy.record.fingerprint,
        torch.__version__.split("+")[0],
    )
    assert (record["settings"]["weight_lr"], record["settings"]["batch_size"]) == (0.05, 128)
    assert history["step"].tolist() == [2, 4, 8, 16, 32, 48, 50]
    assert history.filter(like="weight ").sum(axis=1).tolist() == pytest.approx([1] * 7)
    events = EventAccumulator("run/tensorboard").Reload()
    (tag,) = (tag for tag in events.Tags()["scalars"] if tag.endswith("worst"))
    logged = {event.step: event.value for event in events.Scalars(tag)}
    assert logged == pytest.approx(history.set_index("step")["worst"].to_dict())
    groups = ["GG", "GC", "CG", "CC"]
    assert [(steps, curves) for _, steps, curves in plots] == [
        (history["step"].tolist(), {n: pytest.approx(history[prefix + n].tolist()) for n in names})
        for prefix, names in (("", [*groups, "unbiased"]), ("weight ", groups))
    ]
    assert [Path("run", name).read_bytes() for name in ("accuracy.png", "weights.png")] == [
        p[0] for p in plots
    ]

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
    read, encoded = [], ImageFiles.encoded
    monkeypatch.setattr(
        ImageFiles, "encoded", lambda self, row: read.append(self._ids[row]) or encoded(self, row)
    )
    cli(*command, "--steps", "3")
    test = list(toy.split("test").ids)
    assert sorted(read[-len(test) :]) == sorted(test)
    cli(*command, "--steps", "3")
    assert np.isin(read, test).sum() == len(test)


@pytest.mark.usefixtures("quick_reports")
def test_patience_ends_a_run(command, cli):
    cli(*command, "--optimizer", "adamw", "--lr", "0.001", "--patience", "0.5", "--eval-every", "8")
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
    for name in ("config.json", "SHA256SUMS"):
        Path("run", name).unlink()
    assert "holds other files" in cli_error(*command, "--steps", "2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--optimizer", "sgd", "--lr", "1e12"], "so training has stopped"),
        (["--method", "group-dro"], "Did you mean groupdro"),
        (["--batch-size", "0"], "batch_size"),
        (["--device", "cuda:99"], "Cannot use the device"),
        (["--batch-size", "1"], "batch_size"),
        (["--model", "test_vit", "--no-pretrained", "--resolution", "8"], "cannot take 8 pixels"),
        (["--model", "resnet17"], "Unknown model"),
        (["--weights", "absent.safetensors"], "absent.safetensors"),
    ],
)
@pytest.mark.usefixtures("quick_reports")
def test_a_mistake_is_one_message_and_does_not_block_the_folder(command, cli, cli_error, options, message):
    assert message in cli_error(*command, *options)
    assert not Path("run/predictions-test.csv").exists()
    cli(*command, "--steps", "1")
    assert pd.read_csv("run/metrics.csv")["step"].tolist() == [1]
    assert json.loads(Path("run/scores.json").read_text())["selected_step"] == 1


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
    script = "import reference_training.engine.loop as loop, multiceleba.train as train"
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
