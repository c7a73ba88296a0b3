"""An unknown bias label is neither guiding nor conflicting, anywhere."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.guiding import with_guiding
from multiceleba.benchmark.record import Attribute
from multiceleba.benchmark.subsample import subsample
from multiceleba.loading.wilds import WildsDataset
from multiceleba.reports.cells import format_cells
from multiceleba.scoring.probabilities import Predictions
from multiceleba.scoring.scores import Comparison, score
from multiceleba.shortcuts.screen import screen
from reference_training import GroupDROLoss
from tests.scoring.test_many_cells import benchmark_of


def hidden(benchmark, where, columns=None):
    """With the labels of some rows unknown, by default those of its first bias."""
    table = benchmark.table.copy()
    table.loc[np.asarray(where(table)), columns or [benchmark.grouping().biases[0].column]] = UNKNOWN
    return Benchmark.assemble(benchmark.record, table)


def every_third(table):
    return table.index % 3 == 0


@pytest.fixture
def patchy(tiny_root):
    benchmark = hidden(store.load("toy", tiny_root), every_third)
    store.save(benchmark, None)
    return benchmark


@pytest.mark.parametrize("shape", [(2, 2, 2), (3, 4, 2)])
def test_the_cells_score_as_if_those_rows_were_gone_and_accuracy_keeps_them(shape):
    whole = benchmark_of(shape, 20, lambda table: table.assign(person=table.index // 5))
    test = hidden(whole, every_third).split("test")
    without = Benchmark.assemble(whole.record, whole.table[~every_third(whole.table)]).split("test")
    logits = np.random.default_rng(0).normal(size=(2, len(test), shape[0]))
    ours, theirs = (
        Comparison(split, [[Predictions(own[rows].argmax(axis=1), own[rows], "logit")] for own in logits])
        for split, rows in [(test, slice(None)), (without, test.cells != UNKNOWN)]
    )
    report, wanted = ours.report(), theirs.report()
    assert report.settings[0].cells == wanted.settings[0].cells
    for found, right in [(report.metrics, wanted.metrics), (ours.lead(0, 1), theirs.lead(0, 1))]:
        assert found.pop("accuracy") != right.pop("accuracy")
        assert found == right
    assert all(report[name] == wanted[name] for name in ("worst_auroc", "worst_ece", "worst_log_loss"))
    assert ours.report()["accuracy"] == pytest.approx(100 * np.mean(logits[0].argmax(axis=1) == test.targets))
    assert f"unknown bias label: {len(test) - len(without)} images" in str(report)


def test_a_bias_that_a_split_has_no_label_of_is_not_scored_there():
    whole = benchmark_of((2, 2, 3), 3)
    val = hidden(whole, lambda table: table["split"] == 1).split("val")
    assert score(val, [val.targets]).settings[0].biases == ("b2",)
    bare = hidden(whole, lambda table: table["split"] > 0, ["label:b1", "label:b2"])
    report = score(bare.split("test"), [np.zeros(len(val), int)])
    assert (report.metric, report["balanced"], report["worst"]) == ("balanced", 50, 0)
    assert "lack of labels in this split: b1, b2" in str(report)


def test_a_site_that_only_test_has_is_scored_and_what_occurs_nowhere_is_listed():
    kept = "`label:b1` < 2 or (split == 2 and target == 0)"
    benchmark = benchmark_of((2, 3), 4, lambda table: table.query(kept))
    test = benchmark.split("test")
    report = score(test, [np.where(test.bias_values[:, 0] == 2, 1, test.targets)])
    assert (report["unbiased"], report["worst"], report["indist"]) == (80, 0, 100)
    assert "no image in any split: 1 cell (y1, a2)" in str(report)
    assert "No split has 1 combination, such as y1, a2" in format_cells(benchmark)


@pytest.mark.parametrize(
    ("known", "guiding", "read"),
    [
        ((50, 90, 90), (0, 1), ("train",)),
        ((2, 90, 90), (1, 2), ("train", "val")),
        ((0, 1, 90), (1, 2), ("val",)),
        ((0, 0, 90), (2, 0), ("test",)),
        ((0, 0, 0), (0, 0), ()),
    ],
)
def test_guiding_values_come_from_the_earliest_splits_with_enough_labels(known, guiding, read):
    split, target, place = np.indices((3, 2, 100)).reshape(3, -1)
    values = np.where(place < np.take(known, split), (split + target) % 3, UNKNOWN)
    table = pd.DataFrame({"split": split, "target": target, "label:a": values})
    found = with_guiding(table, Attribute("y", "y", ("0", "1")), Attribute("a", "a", ("0", "1", "2")))
    assert (found.guiding, found.guiding_from) == (guiding, read)


def test_test_labels_guide_only_a_class_that_has_no_others():
    rows = [(0, 0, 1), (0, 1, UNKNOWN), *[(2, 0, 0), (2, 1, 2)] * 5]
    table = pd.DataFrame(rows, columns=["split", "target", "label:a"])
    found = with_guiding(table, Attribute("y", "y", ("0", "1")), Attribute("a", "a", ("0", "1", "2")))
    assert found.guiding == (1, 2)


def test_the_build_and_the_screen_say_whose_labels_they_used():
    whole = benchmark_of((2, 2), 30, lambda t: t[(t["target"] == t["label:b1"]) | (t.index % 3 == 0)])
    unsettled = replace(whole.record, attributes=(replace(whole.record.attributes[0], guiding=()),))
    benchmark = hidden(
        replace(whole, record=unsettled, table=whole.table), lambda t: t["split"] == 0, ["label:b1"]
    )
    assert "from other splits: b1 from val" in format_cells(benchmark)
    (result,) = screen(benchmark.split("train"))
    assert (result.guiding_share, result.judged_on, result.rejection) == ([75, 75], ("val",), None)


def test_subsampling_and_frequency_never_take_them_for_a_cell():
    benchmark = hidden(benchmark_of((2, 2), 30), every_third)
    kept = subsample(benchmark.table, benchmark.grouping(), np.array([20, 20, 2, 2]), seed=0)
    assert kept.query("split == 0")["label:b1"].value_counts().to_dict() == {0: 40, 1: 4}
    table = benchmark.table.assign(available=~every_third(benchmark.table) | (benchmark.table.index % 2 == 0))
    train = Benchmark.assemble(benchmark.record, table).split("train")
    assert train.frequency.tolist() == np.where(train.cells == UNKNOWN, 2, 1).tolist()


def test_items_metadata_and_balanced_draws(patchy):
    train = MultiCelebA(benchmark="toy")
    table, is_unknown = train.metadata, train.metadata["gender"] == UNKNOWN
    assert (table["cell"] == UNKNOWN).equals(is_unknown)
    assert table["group"].isna().equals(is_unknown)
    assert train[is_unknown.idxmax()][2][1:3] == (UNKNOWN, UNKNOWN)
    assert {"person", "mouth", "Bald"} <= set(table)
    assert Path(table["file"][0]).is_file()
    sampler = train.sampler(balanced=True)
    drawn = table.iloc[[row for _ in range(100) for row in sampler]]
    assert drawn.value_counts(["cell", "target"], normalize=True).tolist() == pytest.approx(
        [0.1] * 10, abs=0.02
    )
    with pytest.raises(UserError, match=f"{is_unknown.sum()} lack one"):
        GroupDROLoss.from_dataset(train)


def test_wilds_gets_one_more_value_and_scores_without_it(patchy):
    subset, test = WildsDataset(benchmark="toy").get_subset("test"), patchy.split("test")
    assert subset.metadata_map["gender"][2] == "unknown"
    assert (subset.metadata_array[:, 0] == 2).tolist() == (test.cells == UNKNOWN).tolist()
    predicted = torch.where(subset.metadata_array[:, 0] == 2, 1 - subset.y_array, subset.y_array)
    results, _ = subset.eval(predicted, subset.y_array, subset.metadata_array)
    assert (results["acc_wg"], results["acc_avg"]) == (1, pytest.approx(np.mean(test.cells != UNKNOWN)))


def test_exports_keep_them_unknown(patchy, cli):
    for form in ("subpopbench", "croissant"):
        cli("export", form, "--benchmark", "toy", "--out", form)
    wanted = np.concatenate(
        [patchy.split(name).cells == UNKNOWN for name in ("train", "val", "test")]
    ).tolist()
    assert (pd.read_csv("subpopbench/metadata_celeba.csv")["a"] == UNKNOWN).tolist() == wanted
    assert pd.read_parquet("croissant/labels.parquet")["group"].isna().tolist() == wanted
