"""The adapter and the exports, against the real packages that read them."""

import pickle
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision import transforms

from multiceleba import MultiCelebA
from multiceleba.loading.wilds import WildsDataset

pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning"),
]


@pytest.fixture
def export(cli, tiny_copy):
    cli("build", "--source", tiny_copy, "--name", "tiny", "--guiding", "0.6")
    return lambda form: cli("export", form, "--benchmark", "tiny", "--out", "out")


@pytest.mark.skipif(not find_spec("wilds"), reason="needs `pip install --no-deps wilds`")
def test_wilds_loaders_and_grouper_accept_the_adapter(toy_root, monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", SimpleNamespace(check_outdated=lambda *_: (False, "")))
    from wilds.common.data_loaders import get_eval_loader, get_train_loader
    from wilds.common.grouper import CombinatorialGrouper

    dataset = WildsDataset(toy_root, benchmark="toy")
    grouper = CombinatorialGrouper(dataset, ["gender", "age", "y"])
    small = transforms.Compose([transforms.Resize(8), transforms.ToTensor()])
    train, test = (dataset.get_subset(split, transform=small) for split in ("train", "test"))
    assert "gender=male" in grouper.group_str(1).replace(" ", "")
    _, _, metadata = next(iter(get_train_loader("group", train, 16, grouper=grouper, n_groups_per_batch=4)))
    assert grouper.metadata_to_group(metadata).unique(return_counts=True)[1].tolist() == [4] * 4
    uniform = get_train_loader("standard", train, 200, uniform_over_groups=True, grouper=grouper)
    assert len(grouper.metadata_to_group(next(iter(uniform))[2]).unique()) == 8
    assert len(dataset.get_subset("val", frac=0.25)) == 120

    _, targets, metadata = map(torch.cat, zip(*get_eval_loader("standard", test, 100), strict=True))
    predicted = metadata[:, 1] & (torch.arange(len(test)) % 5 > 0)
    results, text = test.eval(predicted, targets, metadata)
    report = MultiCelebA(toy_root, "test", benchmark="toy").evaluate(predicted)
    for theirs, ours in {"acc_wg": "worst", "adj_acc_avg": "indist", "unbiased": "unbiased"}.items():
        assert 100 * results[theirs] == pytest.approx(report[ours])
    assert results["acc_avg"] == pytest.approx((predicted == targets).double().mean().item())
    assert "synthetic" in text


@pytest.mark.skipif(not find_spec("wilds"), reason="needs `pip install --no-deps wilds`")
def test_wilds_own_subsets_and_transforms_find_what_they_read(toy_root, monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", SimpleNamespace(check_outdated=lambda *_: (False, "")))
    from wilds.common.data_loaders import get_eval_loader
    from wilds.datasets.wilds_dataset import WILDSSubset

    dataset, ours = WildsDataset(toy_root, benchmark="toy"), MultiCelebA(toy_root, "val", benchmark="toy")
    val = pickle.loads(pickle.dumps(dataset.get_subset("val")))
    assert dataset.original_resolution == val.original_resolution == (178, 218)
    assert np.array_equal(dataset.get_input(val.indices[3]), ours[3][0])
    square = transforms.Compose(
        [transforms.CenterCrop(min(dataset.original_resolution)), transforms.ToTensor()]
    )
    for subset in (WILDSSubset(dataset, val.indices[:5], square), WILDSSubset(val, np.arange(5), square)):
        ((images, targets, metadata),) = get_eval_loader("standard", subset, 5)
        assert images.shape == (5, 3, 178, 178)
        assert targets.tolist() == subset.y_array.tolist() == ours.metadata["target"][:5].tolist()
        assert subset.split_array.tolist() == [subset.split_dict["val"]] * 5
        assert (subset.n_classes, subset.y_size, subset.metadata_fields) == (2, 1, ["gender", "age", "y"])
        assert subset.eval(targets, targets, metadata)[0]["acc_avg"] == 1


def test_subpopbench(export):
    export("subpopbench")
    table, val = pd.read_csv("out/metadata_celeba.csv"), MultiCelebA(split="val", benchmark="tiny").metadata
    assert list(table) == ["id", "filename", "split", "y", "a"]
    rows = table[table["split"] == 1]
    assert rows[["filename", "y"]].to_numpy().tolist() == val[["image_id", "target"]].to_numpy().tolist()
    assert rows["a"].tolist() == (2 * val["gender"] + val["age"]).tolist()


def test_hugging_face_datasets_loads_the_image_folder(export, monkeypatch):
    datasets = pytest.importorskip("datasets")

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    export("imagefolder")
    loaded = datasets.load_dataset("imagefolder", data_dir="out", cache_dir="cache")
    for theirs, ours in {"train": "train", "validation": "val", "test": "test"}.items():
        data = MultiCelebA(split=ours, benchmark="tiny")
        assert loaded[theirs].remove_columns("image").to_list() == data.metadata.loc[:, :"cell"].to_dict(
            "records"
        )
        assert np.array_equal(loaded[theirs][3]["image"], data[3][0])


def test_croissants_validator_accepts_the_metadata_and_reads_the_rows(export):
    mlcroissant = pytest.importorskip("mlcroissant")

    export("croissant")
    dataset = mlcroissant.Dataset("out/croissant.json")
    assert not dataset.metadata.issues.errors
    test = [row for row in dataset.records("labels") if row["labels/split"] in ("test", b"test")]
    assert [row["labels/target"] for row in test] == MultiCelebA(
        split="test", benchmark="tiny"
    )._split.targets.tolist()


def test_the_contact_sheet_has_a_row_for_each_cell_and_overwrites_nothing(export):
    export("sheet")
    with Image.open("out/test.png") as sheet:
        assert 8 * 96 <= sheet.height < 9 * 96
    with pytest.raises(SystemExit, match="exists already"):
        export("subpopbench")
    assert sorted(path.name for path in Path("out").iterdir()) == ["test.png", "train.png", "val.png"]
