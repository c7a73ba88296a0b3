"""Where a bias has many values, whatever groups by cell has a cell for each class and value."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from multiceleba.__main__ import main
from multiceleba.benchmark import store
from reference_training import methods
from reference_training.config.resolve import resolve
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware
from reference_training.runs.probe import run_probe

TRAIN_SIZES = np.array([[40, 12, 6, 3], [10, 40, 5, 4]])


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """Two classes in four places. Validation has no image of the second class in the last place."""
    root, rows = tmp_path_factory.mktemp("places"), []
    sizes = {"train": TRAIN_SIZES, "val": np.array([[9, 9, 9, 2], [9, 9, 9, 0]]), "test": np.full((2, 4), 2)}
    rng = np.random.default_rng(0)
    for split, counts in sizes.items():
        for (target, place), count in np.ndenumerate(counts):
            for _ in range(count):
                rows.append((f"{len(rows):03}.png", split, target, "abcd"[place]))
                Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(root / rows[-1][0])
    pd.DataFrame(rows, columns=["path", "split", "target", "place"]).to_csv(root / "places.csv", index=False)
    main(["build", "--table", str(root / "places.csv"), "--biases", "place", "--root", str(root)])
    return store.load("places", root)


def started(benchmark, name, **settings):
    config, method = resolve(methods.find(name), "quick", {"model": "mlp", "resolution": 4} | settings)
    method.start(Context.open(benchmark, config, Hardware(torch.device("cpu")), method.labelled_splits()))
    return method


def pairs(split):
    return 4 * split.targets + split.bias_values[:, 0]


@pytest.mark.parametrize("name", ["upsampling", "groupdro", "moo", "subg", "lisa"])
def test_every_class_and_value_is_drawn_equally_often(places, name):
    rows = np.concatenate(list(islice(started(places, name).sampler()(np.random.default_rng(0)), 40)))
    rows = rows.reshape(40, 2, -1)[:, 0].ravel() if name == "lisa" else rows  # Without the partners.
    np.testing.assert_allclose(np.bincount(pairs(places.split("train"))[rows]) / len(rows), 1 / 8, atol=0.02)


def test_groups_and_their_names(places):
    groups = started(places, "groupdro").groups
    sizes = dict(zip(groups.names, groups.sizes, strict=True))
    assert sorted(sizes.values()) == sorted(TRAIN_SIZES.ravel())
    assert [size for name, size in sizes.items() if name.endswith("d")] == [3, 4]
    assert list(started(places, "moo").group_weights()) == ["G", "C"]
    assert started(places, "upweighting").weights.max() == pytest.approx(TRAIN_SIZES.sum() / 3)


def test_dfr_is_tuned_on_the_worst_value(places):
    method = started(places, "dfr")
    val, targets = places.split("val"), torch.tensor([0, 1] * 50)
    features = 2.0 * torch.tensor(val.targets)[:, None] - 1
    features[pairs(val) == 3] = 0.2  # Only more weight on class 0 gets this small cell right,
    features[np.flatnonzero(pairs(val) == 4)[:4]] = 0.1  # and that costs the pooled cells more.
    train = 2.0 * targets[:, None] - 1 + torch.linspace(-1.5, 1.5, 100)[:, None]
    _, weights = method.tune(train, targets, features, np.arange(len(val)))
    assert weights[0] > weights[1]


def test_ssa_spreads_labels_to_cells_by_value(places):
    method, val = started(places, "ssa", steps=2, folds=2), places.split("val")
    assert method.val_cells.tolist() == val.cells.tolist()
    assert method.no_counts.isinf().sum() == 1
    truth = torch.eye(4)[places.split("train").bias_values[:, 0]]
    method.data.outputs = lambda model, rows: truth[rows]
    for stage in method.stages():
        assert stage.selects or stage.step(method.data.batch(np.arange(8), 0)).isfinite()
    assert sorted(method.groups.sizes) == sorted(TRAIN_SIZES.ravel())


def test_guessed_labels_that_fit_no_cell_get_cells_of_their_own(places):
    table = places.table
    lacking = table[(table["target"] == 0) | (table[places.record.attributes[0].column] < 2)]
    val = started(replace(places, table=lacking), "ssa").context.val
    assert val.num_cells == 6
    assert val.cells_of(np.array([1, 1, 1, 0]), np.array([[3], [2], [3], [0]])).tolist() == [7, 6, 7, 0]


def test_the_probe_scores_cues_over_the_cells_that_validation_has(places):
    preference = run_probe(places, model="mlp", resolution=4, steps=2, batch_size=8)
    assert all(0 <= score <= 100 for score in preference.final.values())
    assert np.isfinite(preference.leads["place"].value)
