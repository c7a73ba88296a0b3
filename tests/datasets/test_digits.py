import hashlib
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from multiceleba.datasets import digits
from multiceleba.datasets.request import BuildRequest
from tests import miniatures

SPLITS = ("train", "val", "test")


@pytest.fixture
def build(cli, server, monkeypatch):
    server.files = miniatures.mnist(monkeypatch)
    return lambda name, *options: cli("build", "--benchmark", name, "--mirror", server.url("good"), *options)


def grey_images():
    return digits.read_mnist(BuildRequest(source=Path("home/downloads")), Path("home"))[0]


def test_multi_color_mnist_has_the_released_labels(cli, real_data):
    cli(
        "build",
        "--benchmark",
        "multi-color-mnist",
        "--source",
        real_data,
        "--select-on-test",
        "--labels-only",
    )
    for split, wanted in {
        "train": "604e314085a51eefc9976109912391d7d17259dea2705dcbe83c526d07ce6058",
        "test": "b0254c4fb426dc062a211568b5e175d9e4af1cc2457ebf2c73563e6d7368b041",
    }.items():
        labels = MultiCelebA(split=split, benchmark="multi-color-mnist-on-test").metadata[
            ["target", "left", "right"]
        ]
        assert hashlib.sha256(labels.to_numpy("<i8").tobytes(order="C")).hexdigest() == wanted


def test_validation_is_guiding_training_digits_with_even_colours(build):
    for options in ([], ["--select-on-test"]):
        build("multi-color-mnist", "--guiding", "0.9", *options)
    train, val, test, whole_train, _, whole_test = (
        MultiCelebA(split=split, benchmark=f"multi-color-mnist-0.9-0.9{ending}")
        .metadata.set_index("image_id")
        .drop(columns="file")
        for ending in ("", "-on-test")
        for split in SPLITS
    )
    assert test.equals(whole_test)
    assert train.equals(whole_train.drop(val.index))
    assert set(whole_train.loc[val.index, "group"]) == {"GG"}
    for side in ("left", "right"):
        assert val[side].value_counts(normalize=True).between(0.08, 0.12).all()


def test_multi_color_mnist_is_a_white_digit_on_two_colours(build):
    build("multi-color-mnist")
    test = MultiCelebA(split="test", benchmark="multi-color-mnist")
    images, _, meta = next(iter(test.loader(1000)))
    left, right = digits.PALETTE[meta.biases.T.numpy()]
    background = np.stack([left] * 14 + [1 - right] * 14, axis=2)[:, :, None]
    error = images.numpy() - np.minimum(1, grey_images()[2000:, None] / 255 + background)
    assert np.abs(error).max() < 0.03
    assert 0.004 < error[images.numpy() < 1].std() < 0.006
    assert np.array_equal(pickle.loads(pickle.dumps(test))[7][0], (255 * images[7]).round().permute(1, 2, 0))


@pytest.mark.parametrize(
    ("guiding", "name", "conflicting"), [("0.99", "colored-mnist", 20), ("1", "colored-mnist-1", 0)]
)
def test_colored_mnist_is_generated_at_any_share_and_says_so(build, cli, guiding, name, conflicting):
    assert f"{name} (generated)" in build("colored-mnist", "--guiding", guiding)
    assert store.load(name).split("train").group_ids.sum() == conflicting
    image, _, meta = MultiCelebA(split="test", benchmark=name)[500]
    assert np.abs(image - grey_images()[2500, :, :, None] * digits.PALETTE[meta.biases[0]]).max() < 7
    printed = cli("train", "--benchmark", name, "--method", "lff", "--steps", "2", "--out", "run")
    right = pd.read_csv("run/predictions-test.csv")["prediction"] == np.arange(1000) % 10
    assert f"{name} (generated), test split" in printed
    assert re.search(rf"^accuracy \(standard\) +{100 * right.mean():.1f} ", printed, re.MULTILINE)

    cli("export", "sheet", "--benchmark", name, "--out", "sheet")
    with Image.open("sheet/test.png") as sheet:
        shown = np.array([colour[:3] for _, colour in sheet.getcolors(sheet.width * sheet.height)])
    assert np.abs(shown - 255 * digits.PALETTE[:, None]).max(axis=2).min(axis=1).max() < 64  # all ten colours


def test_a_generated_copy_never_replaces_the_release(build, cli):
    miniatures.colored_mnist(Path("data"))
    Path("data/cmnist").rename("data/ColoredMNIST")
    assert "generated" not in cli("build", "--benchmark", "colored-mnist", "--source", "data")
    with pytest.raises(SystemExit, match="built already, from its release"):
        build("colored-mnist")


def test_another_data_set_under_mnists_names_is_passed_over(cli, cli_error, monkeypatch):
    command, files = (
        ("build", "--benchmark", "multi-color-mnist", "--source", "data"),
        miniatures.mnist(monkeypatch),
    )
    for folder in ("data/FashionMNIST/raw", "data/kaggle"):
        Path(folder).mkdir(parents=True)
    for name in files:
        Path("data/FashionMNIST/raw", name).write_bytes(files["t10k-labels-idx1-ubyte.gz"])
    assert "no whole, unedited copy of MNIST" in cli_error(*command)
    for name, content in files.items():
        Path("data/kaggle", name.replace("-idx", ".idx")).write_bytes(content)
    cli(*command)
    targets = MultiCelebA(split="test", benchmark="multi-color-mnist").metadata["target"]
    assert targets.tolist() == list(range(10)) * 100


def test_images_that_were_cut_short_are_named_and_a_rebuild_mends_them(build):
    build("multi-color-mnist")
    before = MultiCelebA(benchmark="multi-color-mnist")[-1][0]
    (path,) = Path("home/generated").iterdir()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match="gone or damaged"):
        MultiCelebA(benchmark="multi-color-mnist")[0]
    build("multi-color-mnist")
    assert MultiCelebA(benchmark="multi-color-mnist")[-1][0].tobytes() == before.tobytes()
