"""The real labels against the counts, hashes and scores that the authors' code gives."""

import hashlib
import json
import zipfile

import numpy as np
import pytest

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store

SPLITS = ["train", "val", "test"]
SETTINGS = ["gender,age", "gender,age,mouth", "gender,age,mouth,smiling"]


@pytest.fixture(scope="module")
def raw_labels(real_celeba):
    """`label(image_id, attribute)`, read without the package's parser."""
    _, header, *lines = (real_celeba / "list_attr_celeba.txt").read_text().splitlines()
    columns, by_id = header.split(), {line[:10]: line for line in lines}
    return lambda image_id, attribute: int(by_id[image_id].split()[1 + columns.index(attribute)] == "1")


@pytest.mark.parametrize("split", SPLITS)
def test_ids(official_root, expected, split):
    ids = MultiCelebA(official_root, split).metadata["image_id"]
    assert hashlib.sha256("\n".join(ids).encode()).hexdigest() == expected["ids_sha256"][split]


@pytest.mark.parametrize("biases", SETTINGS)
@pytest.mark.parametrize("split", SPLITS)
def test_cell_sizes(official_root, expected, split, biases):
    sizes = MultiCelebA(official_root, split, biases).metadata.groupby(["group", "target"]).size()
    assert {group: sizes[group].tolist() for group, _ in sizes.index} == expected["cell_sizes"][biases][split]


@pytest.mark.parametrize("predictor", ["Smiling", "not Male", "Wearing_Lipstick"])
def test_scores(official_root, expected, raw_labels, cli, tmp_path, predictor):
    ids = MultiCelebA(official_root, "test").metadata["image_id"][::-1]
    rows = [f"{i},{raw_labels(i, predictor.split()[-1]) ^ predictor.startswith('not')}" for i in ids]
    (tmp_path / "p.csv").write_text("\n".join(["image_id,prediction", *rows]))
    report = json.loads(cli("evaluate", "p.csv", "--json", "--root", official_root))
    assert report["metrics"] == report["settings"][0]["metrics"]
    for biases, setting in zip(SETTINGS, report["settings"], strict=True):
        for name, value in expected["test_scores"][biases][predictor].items():
            assert setting["metrics"][name]["value"] == pytest.approx(value, abs=1e-4)
    if predictor == "Smiling":  # Standard errors with people resampled. With images they are 0.35 and 0.71.
        for name, error in {"unbiased": 0.55, "CC": 1.30}.items():
            interval = report["metrics"][name]
            assert (interval["high"] - interval["low"]) / 3.92 == pytest.approx(error, rel=0.06)


def test_biases_in_any_spelling_and_their_order_sets_the_letters(official_root, expected):
    swapped = MultiCelebA(official_root, "val", ["YOUNG", "Gender"]).metadata
    assert list(swapped)[:6] == ["image_id", "target", "age", "gender", "group", "cell"]
    assert (swapped["group"] == "GC").sum() == sum(expected["cell_sizes"]["gender,age"]["val"]["CG"])
    with pytest.raises(UserError, match="Did you mean gender"):
        MultiCelebA(official_root, biases="gendr")
    with pytest.raises(UserError, match="named twice"):
        MultiCelebA(official_root, biases="gender,male")


def test_labels_only_fails_only_when_an_image_is_asked_for(official_root):
    with pytest.raises(UserError, match="--labels-only"):
        MultiCelebA(official_root)[0]


@pytest.mark.parametrize("split", SPLITS)
def test_the_samples_images_match_their_labels(sample_root, real_celeba, raw_labels, expected, split):
    data = MultiCelebA(sample_root, split)
    assert len(data) == expected["sample_sizes"][split]
    with zipfile.ZipFile(real_celeba / "img_align_celeba.zip") as archive:
        for row in np.random.default_rng(0).integers(len(data), size=40):
            image_id, (_, target, meta) = data.metadata["image_id"][row], data[row]
            assert data._split.images.encoded(row) == archive.read(f"img_align_celeba/{image_id}")
            assert [target, *meta.biases] == [
                raw_labels(image_id, a) for a in ("High_Cheekbones", "Male", "Young")
            ]


def test_the_sample_weights_indist_by_the_full_training_set(sample_root, expected):
    test = MultiCelebA(sample_root, "test")
    report = test.evaluate(1 - test.metadata["gender"])
    assert report["indist"] == pytest.approx(
        expected["test_scores"]["gender,age"]["not Male"]["indist"], abs=1e-4
    )
    assert "partial" in str(report)


@pytest.mark.parametrize("ids", ["sample", "benchmarks/sample-ids.txt"])
def test_the_shipped_list_of_ids_rebuilds_the_sample(sample_root, real_celeba, cli, ids):
    cli("build", "--source", real_celeba, "--labels-only", "--ids", ids)
    assert store.load().record.fingerprint == store.load(root=sample_root).record.fingerprint
