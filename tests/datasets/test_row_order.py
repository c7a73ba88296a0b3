"""Predictions without ids are matched in the source table's order, or refused."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset
from torchvision.transforms import ToTensor

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark.ids import IdIndex


def test_items_keep_the_tables_order_and_the_fingerprint_ignores_it(rows, own):
    first = own(rows, "--guiding", "0.7", "--name", "t")
    shuffled = rows.sample(frac=1, random_state=0)
    second = own(shuffled, "--guiding", "0.7", "--name", "t")
    tested = shuffled[shuffled["split"] == "test"]
    assert first.record.fingerprint == second.record.fingerprint
    assert first.state != second.state
    assert second.split("test").ids == tested["path"].tolist()
    assert MultiCelebA(split="test", benchmark="t").evaluate(tested["target"].to_numpy())["worst"] == 100


def test_a_wilds_file_for_waterbirds_gets_its_true_score(real_data, cli):
    lines = (real_data / "waterbirds" / "metadata.csv").read_text().splitlines()
    table = np.array([line.split(",") for line in lines])
    y, split, place = (table[1:, list(table[0]).index(name)].astype(int) for name in ("y", "split", "place"))
    y, place = y[split == 2], place[split == 2]
    predicted = np.where(np.arange(len(y)) % 3, y, place)
    np.savetxt("p.csv", predicted, "%d")
    cli("build", "--benchmark", "waterbirds", "--source", real_data, "--labels-only")
    report = json.loads(cli("evaluate", "p.csv", "--benchmark", "waterbirds", "--json"))
    worst = min((predicted == y)[2 * y + place == group].mean() for group in range(4))
    assert report["metrics"]["worst"]["value"] == pytest.approx(100 * worst)


def test_a_benchmark_of_version_1_needs_ids_or_rows():
    shutil.copytree(Path(__file__).parents[1] / "formats" / "v1", "root")
    test = MultiCelebA("root", "test", benchmark="folder")
    truth = test.metadata["target"].to_numpy()
    with pytest.raises(UserError, match=r"did not keep the order.*`image_id`.*`rows=`"):
        test.evaluate(truth)
    assert test.evaluate(truth, rows=range(len(test)))["worst"] == 100


PASSES = {
    "loader": lambda data, shuffle: data.loader(7, size=4, shuffle=shuffle),
    "by cell": lambda data, shuffle: data.loader(
        size=4, sampler=np.argsort(data.metadata["cell"] * shuffle, stable=True)
    ),
    "DataLoader": lambda data, shuffle: DataLoader(data, 1, shuffle),
    "forked": lambda data, shuffle: DataLoader(
        data, 1, shuffle, num_workers=2, multiprocessing_context="fork"
    ),
    "spawned": lambda data, shuffle: DataLoader(
        data, 4, shuffle, num_workers=int(shuffle), multiprocessing_context="spawn" if shuffle else None
    ),
}


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("kind", PASSES)
def test_predictions_from_a_shuffled_pass_need_their_rows(rows, own, kind):
    own(rows.sample(frac=1, random_state=0))
    test = MultiCelebA(
        split="test", benchmark="t", transform=None if kind in ("loader", "by cell") else ToTensor()
    )

    def gathered(shuffle):
        batches = [(targets, meta.row) for _, targets, meta in PASSES[kind](test, shuffle)]
        return map(torch.cat, zip(*batches, strict=True))

    targets, positions = gathered(shuffle=True)
    with pytest.raises(UserError, match=r"last read in another order.*`rows=`"):
        test.evaluate(targets)
    assert test.evaluate(targets, rows=positions)["worst"] == 100
    targets, _ = gathered(shuffle=False)
    assert [test[row][1] for row in (9, 2)] == targets[[9, 2]].tolist()
    assert test.evaluate(targets)["worst"] == copy.deepcopy(test).evaluate(targets)["worst"] == 100


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("in_workers", [False, True])
@pytest.mark.parametrize("parts", [(range(0, 40, 2), range(1, 40, 2)), (range(1, 40), [0])], ids=str)
def test_passes_over_parts_are_out_of_order_together(rows, own, parts, in_workers):
    own(rows)
    test = MultiCelebA(split="test", benchmark="t", transform=ToTensor() if in_workers else None)
    loaders = [
        DataLoader(Subset(test, part), 8, num_workers=1, multiprocessing_context="fork")
        if in_workers
        else test.loader(size=4, sampler=part)
        for part in parts
    ]
    targets = torch.cat([targets for loader in loaders for _, targets, _ in loader])
    for scorer in (test, MultiCelebA(split="test", benchmark="t")):
        with pytest.raises(UserError, match="last read in another order"):
            scorer.evaluate(targets)


def test_a_look_at_a_random_batch_does_not_spoil_an_ordered_pass(rows, own):
    own(rows)
    test = MultiCelebA(split="test", benchmark="t")
    targets = torch.cat([targets for _, targets, _ in test.loader(size=4)])
    next(iter(test.loader(30, size=4, shuffle=True)))
    assert test.evaluate(targets)["worst"] == 100
    shuffled = test.metadata.sample(frac=1, random_state=0)
    assert test.evaluate(shuffled["target"], rows=shuffled.index)["worst"] == 100


def test_an_id_of_another_split_is_not_taken_for_one_with_another_ending():
    assert IdIndex(["0.jpg", "1.jpg"], ["0.png", "0.jpg", "1.jpg"]).find(["0.png", "1.png"]).tolist() == [
        -1,
        1,
    ]


@pytest.mark.parametrize(
    ("positions", "message"),
    [([0] * 40, "39 repeated ids"), (range(39), "for each of the 40"), (range(1, 41), "from 0 to 39")],
)
def test_rows_must_be_every_item_once(rows, own, positions, message):
    own(rows)
    with pytest.raises(UserError, match=message):
        MultiCelebA(split="test", benchmark="t").evaluate([0, 1] * 20, rows=positions)
