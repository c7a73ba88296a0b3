"""What any release stored must open in this one. `make_samples.py` wrote the samples."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from multiceleba import MultiCelebA, UserError
from multiceleba._util.files import BLANK_SEAL, sealed
from multiceleba.benchmark import store
from reference_training import load_model, train
from reference_training.runs.submission import describe_runs

BOARD = ("--entries", "entries", "--benchmark", "array", "--root", ".")


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
def _samples(request, tmp_path, monkeypatch):
    monkeypatch.setattr("reference_training.runs.identity.__version__", "a later release")
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def rerun(folder):
    stored = json.loads(Path(folder, "config.json").read_text())
    return train(stored["method"], stored["preset"], out=folder, root=".", **stored["settings"])


@pytest.mark.parametrize("name", ["array", "zip", "folder"])
def test_a_benchmark(name):
    test = MultiCelebA(".", "test", benchmark=name)
    assert test.metadata["group"].tolist() == ["G", "C", "C", "G"] * 4
    assert np.array_equal([np.asarray(image) for image, _, _ in test], np.load("images.npy")[32:])


def test_a_finished_run_and_its_model():
    predictions = pd.read_csv("finished/predictions-test.csv")
    test = MultiCelebA(".", "test", benchmark="array")
    assert rerun("finished").test["unbiased"] == test.evaluate(predictions)["unbiased"]
    images, _, _ = next(iter(test.loader()))
    assert load_model("finished")(images).argmax(dim=1).tolist() == predictions["prediction"].tolist()


def test_a_finished_run_of_another_release_is_kept_and_trained_anew():
    stored = {path.name: path.read_bytes() for path in Path("finished").iterdir()}
    rerun("finished")
    assert {path.name: path.read_bytes() for path in Path("earlier-1-finished").iterdir()} == stored


def test_a_finished_run_describes_itself():
    known, _ = describe_runs([Path("finished")], store.load("array", ".").record)
    assert (known["method"], known["seeds"]) == ("moo", (0,))


@pytest.mark.parametrize(("stretch", "fit"), [(b"false", "crop"), (b"true ", "stretch")])
def test_a_model_of_version_1_keeps_its_way_of_making_images_square(stretch, fit):
    content = (Path(__file__).parent / "v1/finished/model.safetensors").read_bytes()
    Path("old.safetensors").write_bytes(content.replace(b'stretch\\":false', b'stretch\\":' + stretch))
    assert load_model("old.safetensors").architecture.inputs.fit == fit


def test_a_checkpoint_resumes_to_the_finished_runs_weights(caplog):
    caplog.set_level("INFO", "multiceleba")
    begun_with = json.loads(Path("interrupted/config.json").read_text())["versions"]
    rerun("interrupted")
    assert "Resuming stage 1 at step 4" in caplog.text
    assert json.loads(Path("interrupted/config.json").read_text())["begun_with"] == [begun_with]
    weights = (dict(load_model(folder).named_parameters()) for folder in ("interrupted", "finished"))
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


def test_a_run_from_before_a_setting_existed_resumes():
    path = Path("interrupted/config.json")
    stored = json.loads(path.read_text())
    del stored["settings"]["crop_area"]
    path.write_text(json.dumps(stored))
    assert rerun("interrupted").selected_step == 8


def test_a_leaderboard_entry(cli):
    assert "over 3 seeds" in cli("leaderboard", "check", *BOARD)


def test_an_entry_edited_on_windows(cli):
    clean, path = cli("leaderboard", "show", *BOARD), Path("entries/moo/entry.json")
    text = path.read_text("utf-8")
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("leaderboard", "show", *BOARD) == clean
    for spoilt, cause in {
        text.encode("utf-16-le"): "zero bytes",
        text.replace("method", "Method").encode(): "mean method",
    }.items():
        path.write_bytes(spoilt)
        assert cause in cli("leaderboard", "show", *BOARD)


@pytest.mark.parametrize(
    "file",
    ["interrupted/config.json", "interrupted/checkpoints/stage-1.safetensors", "finished/model.safetensors"],
)
def test_a_later_version_asks_for_an_upgrade_and_is_left_alone(file):
    content = Path(file).read_bytes()
    digit = content.index(b":", content.rindex(b"format_version")) + 1 + file.endswith(".json")
    later = re.sub(
        rb"multiceleba-crc32-\w{8}", BLANK_SEAL.encode(), content[:digit] + b"9" + content[digit + 1 :]
    )
    Path(file).write_bytes(later := sealed(later))
    with pytest.raises(UserError, match="Upgrade multiceleba"):
        load_model("finished") if "model" in file else rerun("interrupted")
    assert Path(file).read_bytes() == later
