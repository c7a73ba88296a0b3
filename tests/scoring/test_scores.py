import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.predictions.matching import match_predictions
from multiceleba.predictions.writing import predictions_csv
from multiceleba.scoring.metrics import point_metrics
from multiceleba.scoring.scores import Comparison, score


def random_benchmark(rng, classes, biases, size, photos=None):
    """Class k is guided by the value k of every bias."""
    values = tuple(map(str, range(classes)))
    attributes = tuple(Attribute(f"b{i}", f"b{i}", values, tuple(range(classes))) for i in range(biases))
    table = pd.DataFrame(
        {"image_id": map(str, range(3 * size)), "split": np.arange(3 * size) // size, "available": True}
    )
    table["target"] = rng.integers(classes, size=len(table))
    for attribute in attributes:
        table[attribute.column] = rng.integers(classes, size=len(table))
    if photos:
        table["person"] = np.arange(len(table)) // photos
    record = Record(
        "random",
        Attribute("y", "y", values),
        attributes,
        tuple(a.name for a in attributes),
        pools_values=True,
    )
    return Benchmark.assemble(record, table)


def noisy(split, accuracy, rng):
    return np.where(
        rng.random(len(split)) < accuracy, split.targets, (split.targets + 1) % split.grouping.num_classes
    )


@pytest.mark.parametrize(("classes", "biases"), [(2, 1), (2, 3), (4, 2)])
def test_metrics_equal_their_definitions_in_pandas(classes, biases):
    rng = np.random.default_rng(classes)
    benchmark = random_benchmark(rng, classes, biases, 2000)
    test, table = benchmark.split("test"), benchmark.table
    predicted = noisy(test, 0.7, rng)
    letters = [np.where(table[f"label:b{i}"] == table["target"], "G", "C") for i in range(biases)]
    table = table.assign(group=["".join(row) for row in zip(*letters, strict=True)])
    scored = table[table["split"] == 2].assign(hit=lambda t: 100.0 * (t["target"] == predicted))
    cells = scored.groupby(["group", "target"])["hit"].mean()
    groups = cells.groupby("group").mean()
    indist = (cells * table[table["split"] == 0].value_counts(["group", "target"], normalize=True)).sum()
    wanted = groups.to_dict() | {"unbiased": groups.mean(), "worst": cells.min(), "indist": indist}
    wanted["accuracy"] = scored["hit"].mean()
    wanted["gap"] = groups["C" * biases] - indist
    for i in range(biases):
        by_letter = groups.groupby(groups.index.str[i]).mean()
        wanted[f"reliance_b{i}"] = by_letter["G"] - by_letter["C"]
    report = score(test, [predicted])
    assert {name: report[name] for name in report.metrics} == pytest.approx(wanted)


@pytest.mark.parametrize("photos", [None, 10])
def test_intervals_cover_the_truth_95_times_in_100(photos):
    """Every cell's true accuracy is 80. With identities, it varies from person to person."""
    rng = np.random.default_rng(0)
    test = random_benchmark(rng, 2, 2, 1500, photos).split("test")
    accuracies = (np.repeat(rng.beta(2, 0.5, 150), 10) if photos else 0.8 for _ in range(300))
    compared = Comparison(test, [[noisy(test, accuracy, rng)] for accuracy in accuracies])
    reports = [compared.report(method) for method in range(300)]
    for metric, most in {"unbiased": 0.98, "CC": 0.98, "worst": 1}.items():
        assert (
            0.91 <= np.mean([r.metrics[metric].low <= 80 <= r.metrics[metric].high for r in reports]) <= most
        )


def test_a_cell_with_one_person_proves_nothing_however_many_photos():
    benchmark = random_benchmark(np.random.default_rng(0), 2, 1, 200, photos=1)
    benchmark.table.loc[benchmark.grouping().cells_of(benchmark.table) == 3, "person"] = -5
    test = Benchmark(benchmark.record, benchmark.table).split("test")
    cell = score(test, [test.targets]).settings[0].cells[3].accuracy
    assert cell.low <= 2.5 < cell.high == 100  # Clopper and Pearson's bound for one in one.


def test_intervals_hold_for_small_cells_that_are_often_all_right():
    rng = np.random.default_rng(0)
    test = random_benchmark(rng, 3, 2, 150, photos=None).split("test")
    compared = Comparison(test, [[noisy(test, 0.96, rng)] for _ in range(200)])
    scores = [compared.report(method).settings[0] for method in range(200)]
    for estimates in zip(
        *((s.cells[0].accuracy, s.metrics["GG"], s.metrics["worst"]) for s in scores), strict=True
    ):
        assert np.mean([estimate.low <= 96 <= estimate.high for estimate in estimates]) > 0.92


@pytest.mark.parametrize("seed", range(10))
def test_scores_ignore_the_order_of_rows_and_rise_with_a_corrected_mistake(seed):
    rng = np.random.default_rng(seed)
    test = random_benchmark(rng, rng.integers(2, 5), rng.integers(1, 4), 3000, photos=None).split("test")
    run = noisy(test, rng.uniform(0.3, 0.9), rng)
    shuffled = pd.Series(run, index=test.ids).sample(frac=1, random_state=seed)
    assert np.array_equal(match_predictions(shuffled, test), run)

    before = point_metrics(run, test)
    assert before["worst"] <= min(before[group] for group in test.grouping.group_names) <= before["unbiased"]
    assert before["accuracy"] == pytest.approx(100 * np.mean(run == test.targets))
    row = rng.choice(np.flatnonzero(run != test.targets))
    run[row] = test.targets[row]
    gain = 100 / test.cell_sizes[test.cells[row]] / test.grouping.num_cells
    assert point_metrics(run, test)["unbiased"] == pytest.approx(before["unbiased"] + gain)


def test_the_interval_of_a_lead_covers_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    test = random_benchmark(rng, 2, 2, 1500, photos=None).split("test")
    runs = [[noisy(test, accuracy, rng)] for _ in range(150) for accuracy in (0.8, 0.75)]
    compared = Comparison(test, runs)
    leads = [compared.lead(method, method + 1) for method in range(0, 300, 2)]
    for metric in ("unbiased", "CC", "worst"):
        assert np.mean([lead[metric].low <= 5 <= lead[metric].high for lead in leads]) >= 0.91


def test_several_files_are_seeds(toy, toy_root, cli):
    test, rng = toy.split("test"), np.random.default_rng(0)
    runs = [noisy(test, accuracy, rng) for accuracy in (0.6, 0.7, 0.9)]
    for seed, run in enumerate(runs):
        Path(f"{seed}.csv").write_bytes(predictions_csv(test, run))
    command = ("evaluate", "0.csv", "1.csv", "2.csv", "--root", toy_root, "--benchmark", "toy")
    together = json.loads(cli(*command, "--json"))["metrics"]
    for metric in ("unbiased", "worst"):
        alone = [score(test, [run])[metric] for run in runs]
        assert (together[metric]["value"], together[metric]["std"]) == pytest.approx(
            (np.mean(alone), np.std(alone, ddof=1))
        )
    printed = cli(*command)
    for text in (
        "toy (synthetic)",
        "3 runs",
        "standard deviation",
        "gender,age,mouth,smiling",
        "high cheekbones, male, old",
    ):
        assert text in printed


def test_pairing_tells_apart_what_separate_intervals_cannot(toy, toy_root, cli):
    test, rng = toy.split("test"), np.random.default_rng(0)
    worse = noisy(test, 0.7, rng)
    better = np.where(rng.random(len(test)) < 0.2, test.targets, worse)
    for name, run in {"worse": worse, "better": better}.items():
        Path(f"{name}.csv").write_bytes(predictions_csv(test, run))
    command = ("evaluate", "better.csv", "--against", "worse.csv", "--root", toy_root, "--benchmark", "toy")
    report = json.loads(cli(*command, "--json"))
    ours, theirs, lead = (
        part["unbiased"] for part in (report["metrics"], report["against"]["metrics"], report["lead"])
    )
    assert ours["low"] < theirs["high"]
    assert 0 < lead["low"] < lead["value"] == pytest.approx(ours["value"] - theirs["value"])
    assert "better.csv minus worse.csv" in cli(*command)


def test_building_and_scoring_do_not_import_torch(tiny_copy):
    script = f"""
import sys
from multiceleba import MultiCelebA, build, evaluate
build.main(["--source", {str(tiny_copy)!r}, "--name", "tiny", "--guiding", "0.6"])
print(MultiCelebA(split="test", benchmark="tiny").evaluate([0] * 70))
open("p.csv", "w").write("1\\n" * 70)
evaluate.main(["p.csv", "--benchmark", "tiny"])
print("torch" in sys.modules)"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.endswith("False\n")
