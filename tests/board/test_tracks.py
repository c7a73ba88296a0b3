import json
import shutil
from pathlib import Path

import pytest

from multiceleba.benchmark import store
from multiceleba.board.entries import Description
from multiceleba.board.tracks import FEATURES, NONE, TRAINING, VALIDATION, track_of
from reference_training import train
from reference_training.runs.label_use import label_use
from reference_training.runs.submission import describe_runs
from tests.benchmark.test_unknown_labels import hidden

SMALL = {"model": "mlp", "resolution": 8, "steps": 2}
LAST = {"selection": "last step", "settings": {"select": "last"}}
ACCURACY = {"selection": "best validation accuracy", "settings": {"select": "accuracy"}}
FITTED = {"trains_on_validation": True, "bias_labels": ("gender",), **LAST}


@pytest.fixture(autouse=True)
def _seeds_may_agree(monkeypatch):
    """After so few steps, every seed may predict one class."""
    monkeypatch.setattr("multiceleba.board.entries.combinations", lambda *_: ())


def of_version_1(**fields):
    usual = {"method": "m", "bias_labels": (), "backbone": "b", "pretraining": "none", "resolution": 8}
    usual |= {"selection": "validation", "code": "c", "fingerprint": "", "seeds": (0, 1, 2)}
    return Description(**usual | fields, format_version=1)


@pytest.mark.parametrize(
    ("fields", "labels"),
    [
        ({}, VALIDATION),
        ({"selection": "last step"}, VALIDATION),  # made by hand
        ({"selection": "best validation worst", "settings": {"select": "worst"}}, VALIDATION),
        (LAST, NONE),
        (LAST | {"notes": "The best on validation of 1 setting."}, NONE),
        (LAST | {"notes": "The best on validation of 2 settings."}, VALIDATION),
        (LAST | {"selection": "the rate by validation's worst"}, VALIDATION),
        (LAST | {"trains_on_validation": True}, VALIDATION),
        (LAST | {"bias_labels": ("gender",)}, TRAINING),
        (ACCURACY | {"notes": "The best on validation of 2 settings."}, NONE),
        (FITTED | {"method": "dfr-val"}, VALIDATION),
        (FITTED | {"method": "mine"}, TRAINING),
    ],
)
def test_an_earlier_entry_has_no_labels_only_if_it_shows_so(toy, fields, labels):
    assert track_of(of_version_1(**fields), toy.record).labels == labels


def test_cached_features_are_apart_from_the_same_backbone_trained(toy):
    head = of_version_1(backbone="resnet18", pretraining="ImageNet", settings={"features": True})
    assert track_of(head, toy.record).network == FEATURES


@pytest.mark.parametrize(
    ("method", "rule", "labels"),
    [("erm", "indist", VALIDATION), ("erm", "worst-class", NONE), ("upweighting", "last", TRAINING)],
)
def test_runs_get_the_track_of_what_they_used_and_cannot_claim_less(board, toy_root, method, rule, labels):
    settings = SMALL | {"select": rule, "root": toy_root, "benchmark": "toy"}
    runs = [train(method, "quick", seed=seed, **settings).folder for seed in range(3)]
    assert board("add", *runs, "--name", "a").endswith(f"{labels}\n")
    if labels == NONE:
        assert board("add", *runs, "--name", "b", "--validation-labels", "yes").endswith(f"{VALIDATION}\n")
    else:
        with pytest.raises(SystemExit, match="bias labels, so leave out"):
            board("add", *runs, "--name", "b", "--bias-labels", "none", "--validation-labels", "no")


def test_a_run_inherits_the_labels_behind_its_first_weights(toy, toy_root):
    def used(folder):
        known, _ = describe_runs([Path(folder)], toy.record)
        return known.get("bias_labels"), known["validation_labels"]

    blind = SMALL | {"select": "worst-class", "root": toy_root, "benchmark": "toy"}
    first = train("upweighting", "quick", out="first", **blind | {"select": "worst"}).folder
    second = train("erm", "quick", out="second", weights="first", **blind).folder
    third = train("erm", "quick", out="third", weights="second", **blind).folder
    assert used(second) == used(third) == (("gender", "age"), True)
    Path(first).rename("moved")
    assert used(third) == (None, True)
    train("erm", "quick", out="first", **blind)
    assert used(third) == (None, True)
    copy = shutil.copy("moved/model.safetensors", "best.safetensors")
    assert used(train("erm", "quick", out="fourth", weights=copy, **blind).folder) == (None, True)


def test_each_seed_may_start_from_its_own_run_of_one_recipe(board, toy_root):
    def second_stage(seed, **first):
        train("erm", "quick", out=f"erm{seed}", seed=seed, **place | SMALL | first)
        return train(
            "dfr", "features", out=f"dfr{seed}", seed=seed, weights=f"erm{seed}", **place | own
        ).folder

    place, own = {"root": toy_root, "benchmark": "toy"}, {"fits": 1, "tune_class_weights": False}
    runs = [second_stage(seed) for seed in range(3)]
    assert board("add", *runs, "--name", "a", "--pretraining", "none").endswith(f"{TRAINING}\n")
    with pytest.raises(SystemExit, match=r"The runs behind .* more than the seed: steps 2 against 3"):
        board("add", *runs, second_stage(3, steps=3), "--name", "b", "--pretraining", "none")


def test_a_sweeps_run_says_by_what_it_was_judged(toy_root):
    def had_labels(method):
        out = f"{method}-0123456789ab-seed0"
        return label_use(Path(train(method, "quick", out=out, **place)), "unbiased", None)[
            "validation_labels"
        ]

    place = SMALL | {"root": toy_root, "benchmark": "toy"}
    assert (had_labels("erm"), had_labels("probe-adjustment")) == (True, False)


def test_no_rule_reads_labels_that_validation_lacks(toy):
    columns = [bias.column for bias in toy.grouping().biases]
    store.save(hidden(toy, lambda table: table["split"] < 2, columns), None)
    run = train("erm", "quick", benchmark="toy", select="worst", **SMALL)
    assert label_use(Path(run), "unbiased", None)["validation_labels"] is False


def test_model_labels_count_as_the_labels_that_they_were_learnt_from(toy_root):
    train("upweighting", "quick", out="run", select="last", root=toy_root, benchmark="toy", **SMALL)
    path = Path("run/config.json")
    for split, expected in {"val": ((), True), "train": (("gender", "age"), False)}.items():
        filled = {"model_labels": {"filled": {"train": 90}, "known": {split: 10}, "features": "mlp"}}
        path.write_text(json.dumps(json.loads(path.read_text()) | filled))
        used = label_use(path.parent, "unbiased", None)
        assert (used["bias_labels"], used["validation_labels"]) == expected


def test_an_entry_made_by_hand_declares_its_marks(add, board):
    add("mine", **{"model-labels": "90%, by CLIP", "trains-on-validation": True})
    assert "mine (trains on validation, model-labelled)" in board("show")


@pytest.mark.integration
@pytest.mark.usefixtures("jobs_run")
@pytest.mark.parametrize(("trials", "had_labels"), [(1, False), (2, True)])
def test_a_sweep_that_chose_among_last_steps_had_validations_labels(cli, board, toy_root, trials, had_labels):
    place = ("--root", toy_root, "--benchmark", "toy", "--entries", "entries", "--preset", "quick")
    fixed = [f"{name}={value}" for name, value in SMALL.items()]
    cli("sweep", *place, "--methods", "erm", "--trials", trials, "--set", *fixed)
    assert json.loads(Path("entries/erm-quick/entry.json").read_text())["validation_labels"] is had_labels
    winner = next(Path("runs").rglob("*-seed2"))
    runs = winner.parent.glob(f"{winner.name[:-1]}?")
    assert board("add", *runs, "--name", "again").endswith(f"{VALIDATION}\n")
