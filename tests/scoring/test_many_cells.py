"""Biases with many values, and benchmarks with thousands of cells."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.loading.wilds import WildsDataset
from multiceleba.scoring.metrics import point_metrics
from multiceleba.scoring.scores import Comparison, score


def benchmark_of(shape, copies, keep=lambda table: table):
    """Each class with each value of each bias, so many times in each split. The value 0 guides."""
    target, *biases = (
        Attribute(
            f"b{i}", f"b{i}", tuple(f"{'yabcd'[i]}{v}" for v in range(count)), (0,) * shape[0] if i else ()
        )
        for i, count in enumerate(shape)
    )
    rows = np.repeat(list(np.ndindex(3, *shape)), copies, axis=0)
    table = keep(pd.DataFrame(rows, columns=["split", "target", *(bias.column for bias in biases)]))
    table = table.assign(image_id=table.index.astype(str), available=True)
    return Benchmark.assemble(Record("many", target, tuple(biases), tuple(b.name for b in biases)), table)


@pytest.fixture
def lacking():
    """Cells of uneven sizes. The test split lacks one."""
    gone = "split == 2 and target == 1 and `label:b1` == 3"
    return benchmark_of((2, 5), 40, lambda t: t.query(f"not ({gone})").sample(frac=0.6, random_state=0))


def guess(test):
    right = np.random.default_rng(0).random(len(test)) < 0.9 - 0.15 * test.bias_values[:, 0]
    return np.where(right, test.targets, 1 - test.targets)


def test_metrics_are_over_the_cells_that_the_split_has(lacking):
    test = lacking.split("test")
    keys, predicted = ["label:b1", "target"], guess(test)
    cells = test.rows.assign(hit=100.0 * (predicted == test.targets)).groupby(keys)["hit"].mean()
    trained = lacking.full_rows("train").value_counts(keys).loc[cells.index]
    wanted = {"G": cells[0].mean(), "C": cells.drop(0).mean(), "unbiased": cells.mean(), "worst": cells.min()}
    wanted["indist"] = np.average(cells, weights=trained)
    report = score(test, [predicted])
    assert {name: report[name] for name in wanted} == pytest.approx(wanted)
    assert {name: report[name] for name in report.metrics} == pytest.approx(point_metrics(predicted, test))
    assert "no image in this split: 1 cell (y1, a3)" in str(report)


def test_a_class_that_is_missing_from_a_group_is_listed_and_the_rest_is_scored():
    val = benchmark_of((2, 3), 4, lambda t: t.query("split != 1 or target == 0 or `label:b1` == 0")).split(
        "val"
    )
    report = score(val, [np.zeros(len(val), int)])
    wanted = {"G": 50, "C": 100, "unbiased": 75, "worst": 0, "reliance_b1": 0, "accuracy": 75}
    assert {name: report[name] for name in report.metrics} == pytest.approx(wanted)
    assert "no image in this split: 2 cells (y1, a1; y1, a2)" in str(report)


def test_acc_wg_is_the_lowest_of_each_class_with_each_value(lacking, monkeypatch):
    monkeypatch.setattr("multiceleba.benchmark.store.load", lambda *_: lacking)
    subset = WildsDataset().get_subset("test")
    predicted = torch.from_numpy(guess(lacking.split("test")))
    groups = pd.Series(predicted == subset.y_array).groupby(list(subset.metadata_array.numpy().T)).mean()
    results, _ = subset.eval(predicted, subset.y_array, subset.metadata_array)
    assert results["acc_wg"] == results["worst"] == pytest.approx(groups.min())
    assert results["unbiased"] == pytest.approx(groups.mean())


def test_16000_cells_take_little_memory_and_print_their_lowest():
    test = benchmark_of((1000, 2, 2, 2, 2), 1).split("test")
    predicted = np.where(test.cells == 12345, 0, test.targets)
    tracemalloc.start()
    compared = Comparison(test, [[predicted], [test.targets]])
    report, lead = compared.report(), compared.lead(0, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert lead["unbiased"].value == pytest.approx(-100 / 16000)
    assert len(report.settings[0].cells) == 16000
    lines = str(report).splitlines()
    assert len(lines) < 70
    note = lines.index("The lowest 20 of 16,000. --json and to_dict() give all.")
    assert lines[note - 21].startswith(test.grouping.meaning(12345))
