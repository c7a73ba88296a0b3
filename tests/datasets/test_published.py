"""The data sets that are read from files, on miniatures of their layouts and on what real files there are."""

import hashlib
import io
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision import transforms

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from multiceleba.datasets import published
from multiceleba.datasets.published import waterbirds
from reference_training import load_model, methods
from reference_training.config.resolve import resolve
from tests import miniatures

CELL_SIZES = {  # train, val, test
    "waterbirds": ([2, 1, 1, 2],) * 3,
    "urbancars": ([2] * 8,) * 3,
    "bffhq": ([2, 2, 1, 1], [2, 2, 0, 0], [2] * 4),
    "colored-mnist": ([1] * 20, [1] * 10 + [0] * 10, [1] * 20),
    "corrupted-cifar10": ([1] * 20,) * 3,
    "bar": ([2] * 6, [1] * 6, [2] * 6),
    "imagenet9": ([9, 9, 5, 9, 9, 9, 9, 7, 9], [1] * 9, [15, 15, 9, 15, 15, 15, 15, 12, 15]),
}
METRICS = {"waterbirds": "worst", "urbancars": "CC", "bffhq": "C"}  # The others are ranked by accuracy.
TINY = ("--model", "mlp", "--resolution", "8", "--steps", "2", "--batch-size", "8")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One folder with all of them, as people keep them."""
    top = tmp_path_factory.mktemp("data")
    for name in CELL_SIZES:
        getattr(miniatures, name.replace("-", "_"))(top / "deep")
    for split in ("train", "val", "valid", "test"):  # Another data set, nearer the top.
        miniatures.picture(top / "flowers" / split / "rose_1.jpg")
    (top / "flowers" / "metadata.csv").write_text("file,label\nrose_1.jpg,1")
    return top


@pytest.fixture
def build(cli, data):
    return lambda name, *options, source=data: cli("build", "--benchmark", name, "--source", source, *options)


@pytest.mark.parametrize("name", CELL_SIZES)
def test_it_builds_loads_trains_scores_and_exports(build, cli, name):
    build(name)
    splits = [MultiCelebA(split=split, benchmark=name) for split in ("train", "val", "test")]
    assert tuple(split._split.cell_sizes.tolist() for split in splits) == CELL_SIZES[name]
    size = published.find(name).preprocessing.size
    assert next(iter(splits[2].loader(2)))[0].shape == (2, 3, size, size)

    cli("train", "--benchmark", name, "--method", "erm", "--out", "run", *TINY)
    scores = json.loads(Path("run/scores.json").read_text())
    for split, data in zip(("val", "test"), splits[1:], strict=True):
        labels, written = data.metadata, pd.read_csv(f"run/predictions-{split}.csv")
        classes = load_model("run")(next(iter(data.loader(len(data), size=8)))[0]).argmax(dim=1)
        assert written.iloc[:, :2].to_dict("list") == {
            "image_id": list(labels["image_id"]),
            "prediction": classes.tolist(),
        }
        right = written["prediction"] == labels["target"]
        assert scores[split]["metrics"]["accuracy"]["value"] == pytest.approx(100 * right.mean())

        # Two steps may predict one class only, so a file with planted mistakes is scored too.
        right = pd.Series(np.arange(len(data)) % 3 > 0)
        written.assign(prediction=labels["target"].where(right, (labels["target"] == 0) * 1)).to_csv("p.csv")
        report = json.loads(cli("evaluate", "p.csv", "--benchmark", name, "--split", split, "--json"))
        by_cell = 100 * right.groupby(labels["cell"]).mean()
        assert [cell["accuracy"]["value"] for cell in report["cells"]] == pytest.approx(list(by_cell))
    standard = {"accuracy": 100 * right.mean(), "worst": by_cell.min()}
    standard |= dict(by_cell.groupby(labels.groupby("cell")["group"].first()).mean())
    assert report["metrics"][report["metric"]]["value"] == pytest.approx(
        standard[METRICS.get(name, "accuracy")]
    )

    for form in ("subpopbench", "croissant", "imagefolder"):
        cli("export", form, "--benchmark", name, "--out", form)
    rows = pd.concat(split.metadata for split in splits)[["image_id", "target"]].to_numpy().tolist()
    (exported,) = Path("subpopbench").glob("metadata*.csv")
    assert pd.read_csv(exported)[["filename", "y"]].to_numpy().tolist() == rows
    (table,) = Path("croissant").glob("*.parquet")
    assert pd.read_parquet(table)[["image_id", "target"]].to_numpy().tolist() == rows
    listed = pd.read_json("imagefolder/test/metadata.jsonl", lines=True)
    for (image, target, _), row in zip(splits[2], listed.itertuples(), strict=True):
        with Image.open(Path("imagefolder/test", row.file_name)) as exported:
            assert (exported.tobytes(), row.target) == (image.tobytes(), target)


@pytest.mark.parametrize("name", CELL_SIZES)
@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_gives_the_same_benchmark(build, data, name, form):
    build(name)
    unpacked = MultiCelebA(split="test", benchmark=name)
    build(
        name,
        source=shutil.make_archive(
            "copy", form, data / "deep", Path(unpacked._split.benchmark.record.images.path).name
        ),
    )
    packed = MultiCelebA(split="test", benchmark=name)
    assert packed._split.benchmark.record.fingerprint == unpacked._split.benchmark.record.fingerprint
    assert packed[-1][0].tobytes() == unpacked[-1][0].tobytes()


@pytest.mark.parametrize("name", published.summaries())
@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_every_method_has_valid_presets(name, preset):
    keys = {f"{preset} {method}" for method in methods.summaries()}
    assert {key for key in published.find(name).presets if key.startswith(f"{preset} ")} <= keys
    for method in methods.summaries():
        assert resolve(methods.find(method), preset, {}, name)[0].batch_size > 1


@pytest.mark.parametrize(
    ("name", "wanted"),
    {
        "multi-color-mnist": ("mlp", "adam", 512, 2e-2, 2e-3, 50, 1e-4),
        "urbancars": ("resnet50", "sgd", 128, 1e-2, 1e-3, 10, 0.1),
        "waterbirds": ("resnet50", "sgd", 128, 1e-3, 1e-3, 5, 0.1),
        "celeba": ("resnet50", "adam", 128, 2e-3, 1e-4, 1, 1e-5),
        "bffhq": ("resnet18", "adam", 64, 2e-3, 5e-4, 1, 1e-4),
    }.items(),
)
def test_moos_presets_are_the_papers_table_a4(name, wanted):
    c, moo = resolve(methods.find("moo"), "paper", {}, name)
    assert (
        c.model,
        c.optimizer,
        c.batch_size,
        c.lr,
        moo.weight_lr,
        moo.update_period,
        c.weight_decay,
    ) == wanted


def test_a_flag_wins_even_where_it_equals_another_benchmarks_default(build, cli):
    build("waterbirds")
    cli("train", "--benchmark", "waterbirds", "--lr", "0.0002", "--out", "run", *TINY)
    settings = json.loads(Path("run/config.json").read_text())["settings"]
    assert (settings["lr"], settings["weight_decay"], settings["update_period"]) == (0.0002, 0.1, 5)


@pytest.mark.parametrize(("name", "resize"), {"waterbirds": (256, 256), "bar": 256}.items())
def test_preprocessing_is_torchvisions(build, name, resize):
    build(name)
    test = MultiCelebA(split="test", benchmark=name)
    steps = [transforms.Resize(resize), transforms.CenterCrop(224), transforms.ToTensor()]
    theirs = transforms.Compose([*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    torch.testing.assert_close(next(iter(test.loader(1)))[0][0], theirs(test[0][0]), atol=0.02, rtol=0)


def test_imagenet9s_clusters_score_leaves_out_small_cells(build):
    build("imagenet9")
    test = MultiCelebA(split="test", benchmark="imagenet9")
    is_first = test.metadata["image_id"].str.endswith("0.JPEG")
    report = test.evaluate(np.where(is_first, (test.metadata["target"] + 1) % 9, test.metadata["target"]))
    # The first clustering's cells score 2/3, and the second's large ones 1. The third has none.
    assert (report["accuracy"], report["clusters"]) == pytest.approx((200 / 3, (200 / 3 + 100) / 2))
    assert "unbiased" not in report.metrics


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bar", ["--method", "moo"], "needs bias labels"),
        ("bar", ["--method", "ssa"], "needs bias labels"),
        ("bar", ["--method", "erm", "--biases", "place"], "has no bias labels"),
        ("bar", ["--method", "erm", "--select", "unbiased"], "lacks the cells"),
    ],
)
def test_what_does_not_apply_is_refused(build, cli_error, name, options, message):
    build(name)
    assert message in cli_error("train", "--benchmark", name, *options, *TINY)


def test_a_sweep_refuses_before_it_starts_a_job(build, cli_error, jobs_run):
    build("bar")
    assert "needs bias labels" in cli_error("sweep", "--methods", "erm,moo", "--benchmark", "bar")
    assert jobs_run == []


def test_a_sweep_of_last_checkpoints_chooses_by_the_data_sets_metric(build, cli, jobs_run):
    build("corrupted-cifar10")
    command = ("sweep", "--methods", "groupdro", "--benchmark", "corrupted-cifar10", "--trials", 2, "--set")
    cli(*command, "model=mlp", "steps=2", "--seeds", 1)
    trials = pd.read_csv("runs/sweep/trials.csv")
    assert trials["judged_by"].tolist() == ["accuracy"] * 2
    assert trials["score"].tolist() == pytest.approx(trials["val_accuracy"].tolist())


def test_selection_on_test_is_explicit_and_marked_everywhere(build, cli, cli_error, jobs_run):
    build("bffhq")
    assert "SELECTED ON TEST" in build("bffhq", "--select-on-test")
    for name, shared in {"bffhq": 0, "bffhq-on-test": 8}.items():
        val, test = (set(store.load(name).split(split).ids) for split in ("val", "test"))
        assert len(val & test) == shared
    place = ("--benchmark", "bffhq-on-test")
    tiny = ("model=mlp", "resolution=8", "steps=2", "batch_size=8", "select=unbiased", "lr=0.001")
    reports = [cli("sweep", *place, "--methods", "erm", "--set", *tiny), cli("leaderboard", "show", *place)]
    run = Path("runs/sweep", jobs_run[0])
    reports += [cli("evaluate", run / "predictions-test.csv", *place), (run / "scores.json").read_text()]
    reports += [cli("leaderboard", "show", "--format", "html", *place), cli("list")]
    assert all("SELECTED ON TEST" in report for report in reports)
    assert "is the test split" in cli_error("train", *place, "--method", "dfr-val", *TINY)


def test_the_leaderboard_ranks_by_the_data_sets_own_metric(build, cli):
    build("bar")
    truth = store.load("bar").split("test").targets
    for seed in range(3):
        np.save(f"{seed}.npy", np.where(np.arange(12) < 3 + seed, (truth + 1) % 6, truth))
    used = [
        "--bias-labels",
        "none",
        "--backbone",
        "resnet18",
        "--pretraining",
        "ImageNet",
        "--resolution",
        224,
    ]
    named = ["--name", "x", "--method", "x", "--selection", "last", "--code", "none", "--benchmark", "bar"]
    cli("leaderboard", "add", "0.npy", "1.npy", "2.npy", *used, *named)
    assert "accuracy 66.7" in cli("leaderboard", "check", "--benchmark", "bar")
    assert "● accuracy" in cli("leaderboard", "show", "--benchmark", "bar", "--format", "html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--benchmark", "urbancars"], "Whac-A-Mole"),
        (["--benchmark", "waterbird", "--source", "."], "Did you mean waterbirds"),
        (["--benchmark", "colored_mnist", "--guiding", "0.95"], "Did you mean colored-mnist"),
        (["--benchmark", "waterbirds", "--guiding", "0.9"], "does not apply"),
        (["--benchmark", "waterbirds", "--source", "."], "Found no folder with metadata.csv"),
        (["--benchmark", "bar", "--source", ".", "--name", "multiceleba"], "not the standard multiceleba"),
        (["--name", "bar", "--guiding", "0.9"], "published data set's name"),
        (["--select-on-test"], "other data sets"),
    ],
)
def test_a_wrong_request_is_refused_before_any_download(cli_error, arguments, message):
    assert message in cli_error("build", *arguments)


def test_one_release_is_not_taken_for_another(build, data):
    with pytest.raises(SystemExit, match="a whole copy of cifar10c"):
        build("corrupted-cifar10", "--labels-only", source=data / "deep" / "cmnist")
    with pytest.raises(SystemExit, match="has the guiding shares"):
        build("colored-mnist", "--guiding", "0.97")
    assert "colored-mnist-0.95: " in build("colored-mnist", "--guiding", "0.95")


def test_waterbirds_labels_as_a_spreadsheet_saves_them(build, caplog):
    miniatures.waterbirds(Path())
    build("waterbirds", source=".")
    clean, (path,) = store.load("waterbirds").record.fingerprint, Path().glob("water*/metadata.csv")
    assert "differs from the published" in caplog.text
    header, *rows = path.read_text().replace(",", ";").replace(".Bird/", ".Bird\\").split("\n")
    path.write_bytes("\r\n".join(["My birds", header.upper(), "", *rows[::-1], ";;;;;"]).encode("utf-8-sig"))
    build("waterbirds", source=".")
    assert store.load("waterbirds").record.fingerprint == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("_1.jpg,0,0", "_1.jpg,,0", "bird of 000"),
        ("_1.jpg,0,0", "_1.jpg,0,7", "split of 000"),
        ("_2.jpg", "_1.jpg", "more than once"),
        ("1,000.", "1,../000.", "path below"),
        (",place,", ",x,", "named place"),
    ],
)
def test_flawed_labels_are_refused_with_their_cause(cli_error, old, new, message):
    miniatures.waterbirds(Path())
    (path,) = Path().glob("water*/metadata.csv")
    path.write_text(path.read_text().replace(old, new, 1))
    assert message in cli_error("build", "--benchmark", "waterbirds", "--source", ".")


def test_download_true_fetches_waterbirds(data, server, monkeypatch):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add(
            data / "deep" / "waterbird_complete95_forest2water2", "."
        )  # WILDS' archive has no top folder.
    name, content = waterbirds.REMOTE.name, buffer.getvalue()
    server.files[name] = content
    served = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    urls = tuple(f"{server.url(behaviour)}/{name}" for behaviour in ("missing", "good"))
    monkeypatch.setattr(waterbirds, "REMOTE", replace(waterbirds.REMOTE, **served, urls=urls))
    assert MultiCelebA(benchmark="waterbirds", download=True)[0][0].size == (60, 40)
    with pytest.raises(UserError, match="no verified download"):
        MultiCelebA(benchmark="bar", download=True)


@pytest.mark.parametrize(
    ("name", "option", "train", "test"),
    [
        ("waterbirds", "--labels-only", [3498, 1057, 184, 56], [2255, 642, 2255, 642]),
        ("celeba", "--partial", [66_874, 22_880, 71_629, 1387], [7535, 2480, 9767, 180]),
        ("bar", "--partial", [293, 467, 146, 302, 285, 251], [105, 159, 42, 132, 85, 131]),
    ],
)
def test_real_files_give_the_published_counts(build, real_data, caplog, name, option, train, test):
    build(name, option, source=real_data)
    built = store.load(name)
    assert [built.split(split).full_cell_sizes.tolist() for split in ("train", "test")] == [train, test]
    assert "differs" not in caplog.text
    assert option == "--labels-only" or built.split("test").images[0].mode == "RGB"
