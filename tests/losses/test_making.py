"""Making the losses from a data set, from counts and from an old checkpoint."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.loading.meta import Meta
from reference_training import GroupDROLoss, LogitAdjustedLoss, MOOWeighting
from reference_training.engine.state import version_1
from reference_training.methods.groupdro import GroupDRO
from tests.training.rig import Rig, cells, close

VALUES = ("a", "b", "c")
COLOUR, SHAPE = (
    Attribute("colour", "colour", VALUES, (0, 1, 2)),
    Attribute("shape", "shape", VALUES, (0, 1, 2)),
)
# split, class, colour, shape, images in the full benchmark, and those of them that this one has
CELLS = [
    (0, 0, 0, 0, 60, 2),
    (0, 1, 0, 0, 3, 3),
    (0, 1, 1, 1, 40, 4),
    (0, 2, 2, 2, 20, 1),
    (0, 0, 2, 2, 5, 5),
    (0, 0, 0, 1, 4, 2),
    (1, 0, 0, 0, 1, 1),
    (1, 2, 1, 2, 1, 1),  # No training image has these values, or is in the group CG.
]


@pytest.fixture(params=[False, True], ids=["cells by value", "pooled cells"])
def splits(request, monkeypatch):
    rows = [(*labels, i < kept) for *labels, size, kept in CELLS for i in range(size)]
    table = pd.DataFrame(rows, columns=["split", "target", COLOUR.column, SHAPE.column, "available"])
    record = Record(
        "own", Attribute("y", "y", VALUES), (COLOUR, SHAPE), ("colour", "shape"), pools_values=request.param
    )
    benchmark = Benchmark(record, table.assign(image_id=table.index.astype(str)))
    monkeypatch.setattr("multiceleba.benchmark.store.load", lambda *_: benchmark)
    return MultiCelebA(split="train"), MultiCelebA(split="val")


def labels_of(dataset):
    rows = dataset._split
    meta = (np.arange(len(rows)), rows.group_ids, rows.cells, rows.bias_values)
    return torch.tensor(rows.targets), Meta(*map(torch.tensor, meta))


def test_an_unknown_label_is_not_taken_for_other_values(splits):
    """As one number, shape 1 with an unknown colour is shape 0 with colour 2."""
    table = splits[0]._split.benchmark.table
    table.loc[table[COLOUR.column] == 2, SHAPE.column] = 0
    criterion = LogitAdjustedLoss.from_dataset(MultiCelebA(split="train"))
    loss = criterion(torch.zeros(1, 3), torch.tensor([0]), torch.tensor([[-1, 1]]))
    assert (-loss).exp().item() == pytest.approx(1 / 3)


def test_the_prior_is_the_full_benchmarks_for_each_value_of_the_biases(splits):
    """A network without an opinion is as right as the prior is. An empty cell has half an image."""
    criterion, chances = LogitAdjustedLoss.from_dataset(splits[0]), []
    for targets, meta in map(labels_of, splits):
        for target, biases in zip(targets[:, None], meta.biases[:, None], strict=True):
            chances.append((-criterion(torch.zeros(1, 3), target, biases)).exp())
    wanted = [60 / 63.5, 3 / 63.5, 40 / 41, 20 / 25.5, 5 / 25.5, 4 / 5, 60 / 63.5, 1 / 3]
    close(chances, np.repeat(wanted, [kept for *_, kept in CELLS]))


def test_groupdro_weighs_the_cells_that_have_images_by_their_full_sizes(splits):
    criterion, (targets, meta) = (
        GroupDROLoss.from_dataset(splits[0], lr=1, adjustment=2),
        labels_of(splits[0]),
    )
    close(criterion(torch.zeros(len(targets), 3), targets, meta), np.log(3))
    wanted = np.exp(2 / np.sqrt([size for *_, size, _ in CELLS[:6]]))
    close(criterion.weights[meta.cell.unique_consecutive()], wanted / wanted.sum())


def test_moo_weighs_the_groups_that_have_images(splits):
    weighting, (targets, meta) = MOOWeighting.from_dataset(splits[0], lr=1, period=1), labels_of(splits[0])
    close(weighting.weights, [1 / 3, 1 / 3, 0, 1 / 3])
    model = nn.Linear(4, 3, bias=False)
    close(weighting(model, torch.zeros(17, 4), targets, meta), np.log(3))  # The mean of three classes
    weighting.backward(model, torch.randn(17, 4), targets, meta)
    assert weighting.weights[2] == 0
    assert len(weighting.weights.unique()) == 4


@pytest.mark.parametrize("kind", [LogitAdjustedLoss, GroupDROLoss, MOOWeighting])
def test_only_the_training_split_makes_a_loss(splits, kind):
    with pytest.raises(UserError, match='split="train"'):
        kind.from_dataset(splits[1])
    with pytest.raises(UserError, match="from_dataset"):
        kind(splits[0])
    with pytest.raises(UserError, match="not a Subset"):
        kind.from_dataset(torch.utils.data.Subset(splits[0], [0]))


def test_groups_and_cells_are_not_taken_for_each_other(splits):
    (targets, meta), logits = labels_of(splits[0]), torch.zeros(17, 3)
    criterion = GroupDROLoss.from_dataset(splits[0])
    criterion(logits[:1], targets[:1], meta.group[:1])  # Its group and its cell are both 0.
    with pytest.raises(UserError, match=r"other classes.*meta\.cell"):
        criterion(logits, targets, meta.group)
    close(criterion(logits, targets, meta.cell), np.log(3))
    with pytest.raises(UserError, match=r"groups 0 to 3.*meta\.group"):
        MOOWeighting.from_dataset(splits[0])(nn.Linear(3, 3), logits, targets, meta.cell)


def test_a_prior_from_a_data_set_refuses_other_labels_and_other_classes(splits):
    criterion, (targets, meta) = LogitAdjustedLoss.from_dataset(splits[0]), labels_of(splits[0])
    with pytest.raises(UserError, match=r"meta\.biases"):
        criterion(torch.zeros(17, 3), targets, meta.cell)
    with pytest.raises(UserError, match="1000 outputs"):
        criterion(torch.zeros(17, 1000), targets, meta)


@pytest.mark.parametrize("counts", [4, [], [0, 0], [3, -1], [1, np.nan], [[1, 2], [3]], ["many"], [[[1]]]])
def test_bad_counts_are_refused(counts):
    for kind, given in ((GroupDROLoss, counts), (LogitAdjustedLoss, [counts])):
        with pytest.raises(UserError, match="training images"):
            kind(given)


def test_counts_may_be_tensors_series_or_shares():
    wanted = LogitAdjustedLoss([[6, 2], [1, 1]]).offsets
    for counts in (torch.tensor([[6, 2], [1, 1]]), pd.DataFrame([[0.6, 0.2], [0.1, 0.1]])):
        close(LogitAdjustedLoss(counts).offsets, wanted)
    close(GroupDROLoss(pd.Series([4, 0, 9])).weights, [0.5, 0, 0.5])


def test_groupdros_weights_come_back_from_a_checkpoint_of_version_1(monkeypatch):
    method, saved = Rig(monkeypatch).start(GroupDRO, *cells(2, 2, 2, 2)), torch.tensor([0.1, 0.2, 0.3, 0.4])
    tree = ["dict", [["log_weights", ["tensor", "0"]]]]
    version_1.unpack(tree, vars(method), {"0": saved.log()}, torch.device("cpu"))
    close(method.criterion.weights, saved)
