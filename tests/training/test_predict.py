"""`predict` repeats a run's own file, and prepares any other image as the model was trained."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from multiceleba import UserError
from multiceleba.benchmark import store
from multiceleba.benchmark.record import Preprocessing
from reference_training import predict, train

PROBABILITIES = ["prob_0", "prob_1"]
SETTINGS = {"model": "mlp", "resolution": 16, "steps": 8, "batch_size": 50, "eval_every": 8}


@pytest.fixture(scope="module")
def small(toy, tmp_path_factory):
    """A root with few of the toy benchmark's images."""
    root = tmp_path_factory.mktemp("small")
    store.save(type(toy).assemble(toy.record, toy.table[toy.table.index % 3 == 0]), root)
    return root


def trained(small, out, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reference_training.runs.folder.RunFolder.write_plots", lambda *arguments: None)
        return Path(train("erm", "quick", out=out, root=small, benchmark="toy", **SETTINGS | settings).folder)


@pytest.fixture(scope="module")
def run(small):
    return trained(small, small / "run", precision="float32")


@pytest.fixture
def own(run):
    return pd.read_csv(run / "predictions-test.csv")


def save_images(small, count, change=lambda image: image, name="{}.png"):
    Path("new").mkdir()
    images = store.load("toy", small).split("test").images
    for row in range(count):
        change(images[row]).save(Path("new", name.format(row)))


def without_names(path):
    return [line.rpartition(",")[0] for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize(("model", "precision"), [("resnet18", "float32"), ("mlp", "bfloat16")])
def test_it_repeats_the_runs_own_files_to_the_digit(small, cli, model, precision):
    run = trained(small, "run", precision=precision, model=model, pretrained=False, steps=1, batch_size=48)
    for split, asked in (("test", ()), ("val", ("--split", "val"))):
        cli("predict", run, "--out", f"{split}.csv", "--root", small, *asked)
        assert without_names(f"{split}.csv") == (run / f"predictions-{split}.csv").read_text().splitlines()


def test_a_users_network_is_named_again(small, cli, cli_error):
    Path("net.py").write_text(
        "from torch import nn\n\n"
        "class Net(nn.Conv2d):\n"
        "    def forward(self, images):\n"
        "        return super().forward(images).view(len(images), -1)\n\n"
        "def make():\n"
        "    return Net(3, 4, 4, stride=4)\n"
    )
    command = ("predict", trained(small, "run", model="net.py:make"), "--out", "p.csv", "--root", small)
    assert "--model" in cli_error(*command)
    cli(*command, "--model", "net.py:make")
    assert without_names("p.csv") == Path("run/predictions-test.csv").read_text().splitlines()


def test_its_file_its_table_and_the_run_score_alike(run, small, cli):
    table = predict(run, "p.csv", root=small)
    assert list(table) == ["image_id", "prediction", *PROBABILITIES, "class_name"]
    assert (table["class_name"] == table["prediction"].map({0: "low cheekbones", 1: "high cheekbones"})).all()
    pd.testing.assert_frame_equal(table, pd.read_csv("p.csv"))
    scores = json.loads((run / "scores.json").read_text())["test"]
    assert len(scores["probability_metrics"]) == 6
    assert json.loads(cli("evaluate", "p.csv", "--benchmark", "toy", "--root", small, "--json")) == scores
    assert json.loads(cli("evaluate", run, "--root", small, "--json")) == scores


def test_another_benchmark_gets_the_models_preprocessing_and_its_own_numbering(run, small, own):
    toy = store.load("toy", small)
    target = replace(toy.record.target, values=toy.record.target.values[::-1], numbers=())
    record = replace(toy.record, name="other", target=target, preprocessing=Preprocessing(40, fit="stretch"))
    store.save(toy.assemble(record, toy.table.assign(target=1 - toy.table["target"])), None)
    table = predict(run, benchmark="other")
    assert table[PROBABILITIES[::-1]].to_numpy() == pytest.approx(own[PROBABILITIES].to_numpy(), abs=1e-11)
    assert table["prediction"].tolist() == (1 - own["prediction"]).tolist()

    store.save(toy.assemble(replace(record, target=replace(target, values=("cat", "dog"))), toy.table), None)
    with pytest.raises(UserError, match="only the benchmark cat, dog"):
        predict(run, benchmark="other")


def test_classes_that_are_numbers_match_under_any_columns_name(small):
    toy = store.load("toy", small)
    for column in ("y", "label"):
        target = replace(toy.record.target, original_name=column, values=(f"{column}=0", f"{column}=1"))
        store.save(toy.assemble(replace(toy.record, name=column, target=target), toy.table), None)
    run = train("erm", "quick", out="run", benchmark="y", **SETTINGS)
    assert predict(run, benchmark="label")["prediction"].equals(predict(run)["prediction"])


def test_a_rebuilt_benchmark_is_taken_only_by_name(run, toy_root):
    with pytest.raises(UserError, match=r"other images or labels.*--benchmark toy"):
        predict(run, root=toy_root)
    assert len(predict(run, root=toy_root, benchmark="toy")) == 480


@pytest.mark.parametrize("place", ["new", "new.zip", "new.tar"])
def test_new_images_need_no_benchmark_and_leave_no_cache(run, small, own, monkeypatch, caplog, place):
    save_images(small, 5)
    Path("new/notes.txt").touch()
    for kind in ("zip", "tar"):
        shutil.make_archive("new", kind, "new")
    monkeypatch.setattr("multiceleba.loading.pixels.write_at", None)
    table = predict(run, images=place)
    assert table["image_id"].tolist() == [f"{row}.png" for row in range(5)]
    assert table["prob_1"].tolist() == pytest.approx(own["prob_1"][:5].tolist(), abs=1e-6)
    assert "1 file, such as notes.txt" in caplog.text


@pytest.mark.parametrize("factor", [0.5, 3])
def test_a_crop_in_pixels_follows_the_images_size(run, small, own, factor):
    save_images(small, 9, lambda image: image.resize([round(factor * side) for side in image.size]))
    expected = own["prob_1"][:9]
    assert (predict(run, images="new")["prob_1"] - expected).abs().max() < 0.1 * expected.std()


def test_names_stay_text_in_a_spreadsheet(run, small):
    save_images(small, 1, name="=1+{}.png")
    shutil.copytree(run, "run")
    record = json.loads(Path("run/config.json").read_text())
    record["target"]["values"] = ["=a()", "@b"]
    Path("run/config.json").write_text(json.dumps(record))
    predict("run", "p.csv", images="new/=1+0.png")
    (row,) = pd.read_csv("p.csv").itertuples()
    assert (row.image_id, row.class_name) == ("./=1+0.png", ["'=a()", "'@b"][row.prediction])


def test_mistakes_get_one_message_and_lose_nothing(run, small, cli, cli_error):
    command = ("predict", run, "--root", small, "--out", "p.csv")
    Path("new").mkdir()
    assert "Found no JPEG" in cli_error(*command, "--images", "new")
    assert "leave out --split" in cli_error(*command, "--images", "new", "--split", "val")
    Image.new("RGB", (9, 9)).save("new/a.jpg")
    Path("new/b.jpg").write_bytes(Path("new/a.jpg").read_bytes()[:99])
    assert "b.jpg" in cli_error(*command, "--images", "new")
    assert "ending in .csv" in cli_error(*command[:-1], "p.parquet")
    assert "no config.json" in cli_error("predict", "new", "--out", "p.csv")
    assert not Path("p.csv").exists()
    Path("p.csv").write_text("mine")
    assert "--overwrite" in cli_error(*command)
    assert Path("p.csv").read_text() == "mine"
    assert "predictions for" in cli(*command, "--overwrite")


def test_a_run_of_version_1():
    shutil.copytree(Path(__file__).parents[1] / "formats/v1", ".", dirs_exist_ok=True)
    own, table = pd.read_csv("finished/predictions-test.csv"), predict("finished", root=".")
    pd.testing.assert_frame_equal(table[list(own)], own)
    for others in ({"images": "images"}, {"benchmark": "zip"}):
        again = predict("finished", root=".", **others).tail(len(own))
        assert again["prob_1"].tolist() == pytest.approx(table["prob_1"].tolist(), abs=1e-6)
