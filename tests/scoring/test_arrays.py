"""`multiceleba.score` on plain arrays."""

import subprocess
import sys
import time
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from multiceleba import MultiCelebA, UserError, score


def random_data(seed, size=3000):
    """Uneven, so that some combinations occur nowhere."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, 6)
    targets = rng.integers(classes, size=size)
    predicted = np.where(rng.random(size) < 0.7, targets, rng.integers(classes, size=size))
    counts = rng.integers(2, 8, size=rng.integers(1, 4))
    columns = {f"a{i}": rng.choice(n, size, p=rng.dirichlet(np.ones(n))) for i, n in enumerate(counts)}
    return targets, predicted, pd.DataFrame(columns)


def values(report):
    return {name: report[name] for name in (*report.metrics, *report.probability_metrics)}


@pytest.mark.integration
@pytest.mark.parametrize("seed", range(3))
def test_it_equals_fairlearn(seed):
    metrics = pytest.importorskip("fairlearn.metrics")
    targets, predicted, attributes = random_data(seed)
    theirs = metrics.MetricFrame(
        metrics=lambda y, guess: 100 * np.mean(y == guess),
        y_true=targets,
        y_pred=predicted,
        sensitive_features=attributes.assign(y=targets),
    )
    report, cells = score(targets, predicted, attributes), theirs.by_group.dropna()
    assert sorted(c.accuracy.value for c in report.settings[0].cells) == pytest.approx(sorted(cells))
    assert report.settings[0].num_absent + len(report.settings[0].empty_cells) == theirs.by_group.isna().sum()
    wanted = theirs.overall, theirs.group_min(), cells.mean()
    assert (report["accuracy"], report["worst"], report["unbiased"]) == pytest.approx(wanted)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not find_spec("wilds"), reason="needs `pip install --no-deps wilds`")
@pytest.mark.parametrize("seed", range(3))
def test_it_equals_wilds(seed, monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", SimpleNamespace(check_outdated=lambda *_: (False, "")))
    from wilds.common.metrics.all_metrics import Accuracy
    from wilds.common.metrics.metric import Metric

    targets, predicted, attributes = random_data(seed)
    groups = attributes.assign(y=targets).groupby([*attributes, "y"]).ngroup().to_numpy()
    arrays = map(torch.tensor, (predicted, targets, groups))
    # Without WILDS' grouped mean, which needs torch_scatter.
    by_group, _, worst = Metric._compute_group_wise(Accuracy(), *arrays, groups.max() + 1)
    report = score(targets, predicted, attributes)
    ours = sorted(cell.accuracy.value / 100 for cell in report.settings[0].cells)
    assert ours == pytest.approx(sorted(by_group.tolist()))
    assert report["worst"] / 100 == pytest.approx(worst.item())


def test_with_the_training_labels_it_is_the_report_of_evaluate(toy_root):
    train, test = (MultiCelebA(toy_root, split, benchmark="toy") for split in ("train", "test"))
    logits, ours, trained = (
        np.random.default_rng(0).normal(size=(len(test), 2)),
        test.metadata,
        train.metadata,
    )
    pair = trained["target"], trained[train.biases]
    report = score(ours["target"], logits, ours[test.biases], ours["person"], train=pair)
    wanted = test.evaluate(logits)
    assert report.metrics == wanted.metrics
    assert values(report) == values(wanted)


def test_every_container_and_spelling_gives_the_same_scores():
    targets, predicted, attributes = random_data(1, 300)
    wanted, words = values(score(targets, predicted, attributes)), np.array(list("abcdefgh"))
    shuffled = attributes.assign(y=targets, p=predicted).set_axis([f"row {i}" for i in range(300)])
    for arguments in [
        (targets.tolist(), list(torch.tensor(predicted)), attributes.to_dict("list")),
        (torch.tensor(targets), torch.tensor(predicted)[:, None].bfloat16(), dict(attributes.items())),
        (words[targets], pd.Series(words[predicted]), attributes.map(words.__getitem__)),
        (pd.Categorical(targets), tuple(predicted.astype(float)), attributes.astype("Int64")),
        (shuffled["y"], shuffled["p"].sample(frac=1, random_state=0), shuffled[list(attributes)][::-1]),
    ]:
        assert values(score(*arguments)) == pytest.approx(wanted)
    assert score(targets, predicted, attributes.to_numpy())["unbiased"] == pytest.approx(wanted["unbiased"])


def test_scores_stand_for_classes_in_sorted_order_or_by_name():
    targets, ill = ["well", "ill", "ill", "well"], np.array([0.2, 0.9, 0.4, 0.1])
    for given in (1 - ill, np.log((1 - ill) / ill), np.c_[ill, 1 - ill], {"well": 1 - ill, "ill": ill}):
        report = score(targets, given, None)
        assert (report["accuracy"], report["worst"], report["auroc"]) == (75, 50, 100)
        assert report["log_loss"] == pytest.approx(-np.log([0.8, 0.9, 0.4, 0.9]).mean())
    assert score([0, 2], np.eye(4)[[0, 3]], None)["accuracy"] == 50
    assert score(["a", "b", "b"], ["a", "b", "no answer"], None)["worst"] == 50


@pytest.mark.parametrize("unknown", [None, np.nan, pd.NA, -1])
def test_a_missing_attribute_leaves_its_row_out_of_the_cells_only(unknown):
    report = score(
        [0, 0, 1, 1, 1], [0, 0, 1, 1, 0], [0, 1, 0, 1, unknown], people=["a", "b", None, None, "c"]
    )
    assert (report["worst"], report["accuracy"], report.settings[0].unlabelled) == (100, 80, 1)


def test_minus_one_beside_grades_from_one_is_unknown_as_in_a_table():
    assert score([0, 0, 1, 1], [0, 0, 1, 1], np.float16([-1, 1, 2, 6])).settings[0].unlabelled == 1


def test_minus_one_beside_one_is_a_value():
    assert len(score([-1, -1, 1, 1], [-1, 1, 1, 1], [-1, 1, -1, 1]).settings[0].cells) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0, 1, 1], [0, 1]), "has 2 rows, and `predictions` 3"),
        (([0, 1], [0, 1], {"site": [0]}), r"attributes\['site'\]` 1"),
        (([], [], []), "needs a row for each"),
        (([0, None], [0, 1], [0, 1]), "1 missing value"),
        (([0, 1], [0, np.nan], [0, 1]), "1 missing value"),
        (([1, 2], [0, 1], [0, 1]), "Spell them alike"),
        ((["a", "b"], [0, 1], [0, 1]), "Spell them alike"),
        (([0, 1, 2], [0.1, 0.5, 0.7], None), "needs two classes"),
        ((["a", "b"], np.eye(3)[:2], None), "3 columns"),
        ((np.eye(2), [0, 1], None), "one value for each"),
        (([0, 1] * 20, [0, 1] * 20, np.linspace(0, 1, 40)), "is continuous"),
        ((pd.Series([0, 1], [1, 0]), pd.Series([0, 1]), None), "by index or by position"),
        ((pd.Series([0, 1], [5, 6]), pd.Series([0, 1], [6, 5]), [0, 1]), "by index or by position"),
        ((pd.Series([0, 1], [5, 6]), pd.Series([0, 1], [6, 7]), None), "not name the same rows"),
    ],
)
def test_what_is_in_doubt_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        score(*arguments)


@pytest.mark.integration
def test_a_million_rows_take_seconds():
    targets, predicted, attributes = random_data(0, 1_000_000)
    start = time.process_time()
    report = score(targets, predicted, attributes, people=np.arange(len(targets)) // 4)
    assert time.process_time() - start < 15
    assert report["accuracy"] == pytest.approx(100 * np.mean(targets == predicted))


@pytest.mark.integration
def test_it_needs_no_torch():
    script = (
        "import sys, multiceleba; multiceleba.score([0, 1], [0, 1], [0, 1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
