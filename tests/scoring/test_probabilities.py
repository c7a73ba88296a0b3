"""AUROC, log loss and calibration error against scikit-learn, from every form that scores come in."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, roc_auc_score

from multiceleba import MultiCelebA
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.predictions import writing
from multiceleba.predictions.matching import match_with_scores
from multiceleba.predictions.writing import from_logits, predictions_csv
from multiceleba.scoring.probabilities import Predictions
from multiceleba.scoring.scores import score

NAMES = ("auroc", "log_loss", "ece")


def made_split(classes, size=600, with_bias=True):
    """The site `rare` has only class 0."""
    rows = np.arange(size)
    site = Attribute("site", "site", ("a", "b", "c", "rare"), guiding=(0,) * len(classes))
    table = pd.DataFrame({"image_id": [f"{row}.png" for row in rows], "target": rows % len(classes)})
    sites = np.where((table["target"] == 0) & (rows > 0.9 * size), 3, rows // len(classes) % 3)
    table = table.assign(split=2, available=True, **{site.column: sites})
    biases = ((site,), ("site",)) if with_bias else ((), ())
    record = Record("made", Attribute("y", "y", tuple(classes)), *biases)
    return Benchmark(record, pd.concat([table.assign(split=0), table], ignore_index=True)).split("test")


def logits_for(split, seed=0):
    noise = np.random.default_rng(seed).normal(0, 2, (len(split), split.grouping.num_classes))
    return noise + 2 * np.eye(noise.shape[1])[split.targets]


def softmax(logits):
    return torch.tensor(logits).softmax(dim=1).numpy()


def reference(truth, probabilities):
    labels = range(probabilities.shape[1])
    scored = probabilities[:, 1] if len(labels) == 2 else probabilities
    is_defined = len(set(truth)) > 1
    confidence = probabilities.max(axis=1)
    right, sure = calibration_curve(
        probabilities.argmax(axis=1) == truth, confidence, n_bins=15, strategy="uniform"
    )
    sizes = np.unique(np.searchsorted(np.linspace(0, 1, 16)[1:-1], confidence), return_counts=True)[1]
    return {
        "auroc": 100 * roc_auc_score(truth, scored, multi_class="ovr") if is_defined else np.nan,
        "log_loss": log_loss(truth, probabilities, labels=labels),
        "ece": 100 * np.average(np.abs(right - sure), weights=sizes),
    }


def expected_metrics(split, probabilities):
    frame = split.metadata()

    def by(*columns):
        parts = frame.groupby(list(columns)).indices.values()
        return pd.DataFrame(reference(split.targets[rows], probabilities[rows]) for rows in parts)

    subgroups, cells = by(*split.grouping.bias_names), by("target", *split.grouping.bias_names)
    return reference(split.targets, probabilities) | {
        "worst_auroc": subgroups["auroc"].min(),
        "worst_log_loss": cells["log_loss"].max(),
        "worst_ece": subgroups["ece"].max(),
    }


def values(report):
    return {name: report[name] for name in report.probability_metrics}


@pytest.mark.parametrize("classes", ["ab", "abcde"])
def test_against_scikit_learn(classes):
    split = made_split(classes)
    logits = logits_for(split)
    for given in (logits, softmax(logits)):
        report = score(split, [match_with_scores(given, split)])
        assert values(report) == pytest.approx(expected_metrics(split, softmax(logits)))
    assert "leaves out 1 subgroup with only one class" in str(report)


def test_rounding_makes_ties_and_zeros():
    split = made_split("ab")
    rounded = softmax(logits_for(split))[:, 1].round(1)
    report = score(split, [match_with_scores({"prob_1": rounded}, split)])
    assert values(report) == pytest.approx(expected_metrics(split, np.c_[(1 - rounded).round(1), rounded]))
    zeros = np.sum(rounded == 1 - split.targets)
    assert f"probability of about 0 in {zeros} predictions" in str(report)


def test_very_sure_logits_keep_their_order():
    split = made_split("ab")
    margins = logits_for(split) @ [-1, 1]
    report = score(split, [match_with_scores(30 * margins, split)])
    assert report["auroc"] == pytest.approx(100 * roc_auc_score(split.targets, margins))


def test_the_worst_group_is_named_and_a_class_may_be_absent_from_it():
    split = made_split("abc")
    benchmark, table = split.benchmark, split.benchmark.table
    split = Benchmark(benchmark.record, table[(table["label:site"] != 2) | (table["target"] != 0)]).split(
        "test"
    )
    logits, at_c = logits_for(split), split.bias_values[:, 0] == 2
    logits[at_c] *= -1
    worst = score(split, [from_logits(logits)]).probability_metrics["worst_auroc"]
    areas = [roc_auc_score(split.targets[at_c] == k, softmax(logits)[at_c, k]) for k in (1, 2)]
    assert (worst.value, worst.group) == (pytest.approx(100 * np.mean(areas)), "c")


def test_without_biases_only_the_log_loss_has_a_worst_class():
    split = made_split("ab", with_bias=False)
    assert values(score(split, [from_logits(logits_for(split))])).keys() == {*NAMES, "worst_log_loss"}


def test_several_runs(toy, toy_root, cli):
    split, runs = toy.split("test"), []
    for seed in range(3):
        runs.append(from_logits(logits_for(split, seed)))
        Path(f"{seed}.csv").write_bytes(predictions_csv(split, runs[-1].classes, runs[-1].scores))
    alone = pd.DataFrame(expected_metrics(split, run.scores) for run in runs)
    command = ("evaluate", "0.csv", "1.csv", "2.csv", "--root", toy_root, "--benchmark", "toy")
    found = pd.DataFrame(json.loads(cli(*command, "--json"))["probability_metrics"])
    assert found.loc["value"].to_dict() == pytest.approx(alone.mean().to_dict())
    assert found.loc["std"].to_dict() == pytest.approx(alone.std().to_dict())
    assert f"{alone['log_loss'].mean():.3f} ± {alone['log_loss'].std():.3f}" in cli(*command)
    mixed = score(split, [runs[0], Predictions(runs[1].classes)])
    assert not mixed.probability_metrics
    assert "1 of 2 runs lack probabilities" in str(mixed)


def saved(frame, name, **options):
    getattr(frame, f"to_{Path(name).suffix[1:]}")(name, **options)
    return name


SCORED = {
    "tensor": lambda f, z, p: torch.tensor(z, requires_grad=True),
    "log probabilities": lambda f, z, p: np.log(p),
    "one probability": lambda f, z, p: p[:, 1],
    "one logit": lambda f, z, p: torch.tensor(z @ [[-1], [1]]),
    "a tensor by name": lambda f, z, p: {"image_id": list(f["image_id"]), "logits": torch.tensor(z)},
    "class 1's beside": lambda f, z, p: f.assign(probability=p[:, 1]),
    "class 0's beside": lambda f, z, p: f.assign(prob_low=p[:, 0]).sample(frac=1, random_state=0),
    "one logit beside": lambda f, z, p: f.assign(logit=z @ [-1, 1]),
    "another threshold": lambda f, z, p: f.assign(prediction=p[:, 1] > 0.3, probability=p[:, 1]),
    "a matrix beside": lambda f, z, p: f.join(pd.DataFrame(p)),
    "a confidence too": lambda f, z, p: f.assign(prob=p.max(axis=1), logit_0=z[:, 0], logit_1=z[:, 1]),
    "decimal commas": lambda f, z, p: saved(f.assign(p0=p[:, 0], p1=p[:, 1]), "p.csv", sep=";", decimal=","),
    "lists": lambda f, z, p: saved(f.assign(probs=list(p)), "p.parquet"),
    "json": lambda f, z, p: saved(f.assign(logits=list(z)), "p.json", orient="records"),
}
IN_DOUBT = {
    "confidence": lambda f, z, p: f.assign(probability=p.max(axis=1)),
    "largest logit": lambda f, z, p: f.assign(logit=z.max(axis=1)),
    "one logit of a pair": lambda f, z, p: f.assign(logit_1=z[:, 1]),
    "the true class's": lambda f, z, p: f.assign(prob=np.where(f.index % 2, *p.T)),
    "percent": lambda f, z, p: f.assign(prob_0=100 * p[:, 0], prob_1=100 * p[:, 1]),
    "a gap": lambda f, z, p: f.assign(prob_1=np.where(f.index == 3, np.nan, p[:, 1])),
    "no shares": lambda f, z, p: f[["image_id"]].assign(prob_0=p[:, 0] / 2, prob_1=p[:, 1] / 2),
}


@pytest.mark.parametrize("form", [*SCORED, *IN_DOUBT])
def test_forms(toy, toy_root, caplog, form):
    split = toy.split("test")
    logits = logits_for(split)
    frame = pd.DataFrame({"image_id": split.ids, "prediction": logits.argmax(axis=1)})
    given = (SCORED | IN_DOUBT)[form](frame, logits, softmax(logits))
    report = MultiCelebA(toy_root, "test", benchmark="toy").evaluate(given)
    classes = given["prediction"] if form == "another threshold" else frame["prediction"]
    assert report["accuracy"] == pytest.approx(100 * np.mean(classes == split.targets))
    assert values(report) == pytest.approx(
        values(score(split, [from_logits(logits)])) if form in SCORED else {}
    )
    assert ("No AUROC" in caplog.text) == (form in IN_DOUBT)


@pytest.mark.parametrize(
    "classes",
    [["1", "2", "3"], ["1", "0"], ["1.1", "1.10"], ["-1", "1"], ["0", "00", "1"], ["=a", "prediction", "p1"]],
    ids=" ".join,
)
def test_our_own_files_read_back(classes):
    split = made_split(classes, 60)
    made = from_logits(40 * logits_for(split))
    Path("p.csv").write_bytes(predictions_csv(split, made.classes, made.scores, with_names=True))
    read = match_with_scores("p.csv", split)
    assert read.classes.tolist() == made.classes.tolist()
    np.testing.assert_allclose(read.scores, made.scores, rtol=1e-14)


def test_a_thousand_classes_read_back_and_keep_the_size_limit(monkeypatch, caplog):
    split = made_split([str(number) for number in range(1, 1001)], 1001, with_bias=False)
    logits = logits_for(split)
    made = from_logits(logits)
    Path("p.csv").write_bytes(data := predictions_csv(split, made.classes, made.scores))
    np.testing.assert_allclose(match_with_scores("p.csv", split).scores, softmax(logits), rtol=5e-4)
    monkeypatch.setattr(writing, "MAX_BYTES", len(data) - 1)
    assert predictions_csv(split, made.classes, made.scores) == predictions_csv(split, made.classes)
    assert "only the classes" in caplog.text
