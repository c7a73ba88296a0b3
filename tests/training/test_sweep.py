import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from multiceleba import UserError
from multiceleba.benchmark import store
from reference_training import Method, methods, train
from reference_training.config.resolve import resolve
from reference_training.engine import loop
from reference_training.engine.feed import Feed
from reference_training.runs.folder import RunFolder
from reference_training.runs.identity import user_code
from reference_training.sweeps import curve, local
from reference_training.sweeps.plan import Variant, table_variants
from reference_training.sweeps.search import Jobs
from reference_training.sweeps.settings import Settings
from tests import miniatures

pytestmark = pytest.mark.usefixtures("quick_reports")


@pytest.fixture
def command(toy_root):
    place = ("--root", toy_root, "--benchmark", "toy", "--entries", "entries", "--preset", "quick")
    return (
        "sweep",
        *place,
        "--set",
        "model=mlp",
        "resolution=8",
        "steps=12",
        "eval-every=6",
        "precision=float32",
    )


def test_it_chooses_on_validation_makes_entries_and_repeats_nothing(command, cli, jobs_run):
    options = ("optimizer=adamw", "--methods", "upsampling", "--trials", "3")
    cli(*command, *options, "--seeds", "1")
    trials = [Path("runs/sweep", name) for name in jobs_run]
    # The second is made the best on validation.
    for position, folder in enumerate(trials):
        scores = json.loads((folder / "scores.json").read_text())
        scores["standing"]["chosen"] = {"score": [10, 30, 20][position]}
        (folder / "scores.json").write_text(json.dumps(scores))
        RunFolder(folder).finish()
    printed = cli(*command, *options)
    assert jobs_run[3:] == [trials[1].name.replace("seed0", f"seed{seed}") for seed in (1, 2)]
    entry = json.loads(Path("entries/upsampling-quick/entry.json").read_text())
    assert entry["settings"]["lr"] == json.loads((trials[1] / "config.json").read_text())["settings"]["lr"]
    assert (entry["seeds"], entry["notes"]) == ([0, 1, 2], "The best on validation of 3 settings.")
    assert cli(*command, *options) == printed
    assert len(jobs_run) == 5


def test_a_killed_run_is_resumed(command, cli, jobs_run, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    save = loop.checkpoint.save

    def save_and_die_once(*arguments):
        save(*arguments)
        monkeypatch.setattr(loop.checkpoint, "save", save)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop.checkpoint, "save", save_and_die_once)
    assert "UNFINISHED" not in cli(*command, "--methods", "erm", "--seeds", "1")
    assert jobs_run == [jobs_run[0]] * 2


def test_nothing_is_chosen_while_a_trial_is_open_but_a_diverged_one_has_ended(
    command, cli, cli_error, jobs_run, monkeypatch
):
    start, faults = Method.start, {"sgd": UserError("Another process is training there.")}

    def start_or_fail(self, context):
        if context.config.optimizer in faults:
            raise faults[context.config.optimizer]
        start(self, context)

    monkeypatch.setattr(Method, "start", start_or_fail)
    options = ("--methods", "upsampling", "--trials", "2")
    assert "did not finish" in cli_error(*command, *options)
    assert (len(jobs_run), Path("entries").exists()) == (2, False)
    faults["sgd"] = loop.DivergedError("The loss is nan")
    assert "1  optimizer=adamw" in cli(*command, *options, "--seeds", "1")


def test_no_built_in_method_counts_as_a_users_code():
    assert not any(user_code(methods.find(name))[0] for name in methods.summaries())


def test_no_trial_is_spent_on_a_setting_without_meaning():
    assert not any("weight_lr" in trial for trial in Variant("moo", {"rule": "fixed"}).trials("paper", {}, 9))
    assert not any("frozen" in trial for trial in Variant("lff").trials("paper", {"model": "mlp"}, 9))
    assert not any("frozen" in trial for trial in Variant("lff").trials("features", {}, 9))
    assert any(trial.get("frozen") for trial in Variant("lff").trials("paper", {}, 9))
    assert [len(Variant("dfr").trials(preset, {}, 8)) for preset in ("features", "quick")] == [1, 8]


@pytest.mark.parametrize("name", methods.summaries())
def test_a_sprint_keeps_a_methods_own_quick_settings_and_is_shorter(name):
    kind = methods.find(name)
    quick, sprint = (resolve(kind, preset, {})[0] for preset in ("quick", "sprint"))
    assert (bool(sprint.averaging), sprint.optimizer) == (bool(quick.averaging), quick.optimizer)
    assert sprint.steps <= quick.steps


def test_a_data_sets_epochs_bring_their_own_validations():
    config = resolve(methods.find("subg"), "paper", {}, "celeba")[0]
    assert (config.epochs, config.eval_every) == (50, None)


def test_only_the_winner_reads_the_test_split_and_a_loser_can_catch_up(command, cli, jobs_run, rig, toy_root):
    opened = rig.watch(Feed, "examples", lambda _, feed, name, *__, **___: name)
    cli(*command, "lr=0.01,1e-7", "--methods", "upsampling", "--seeds", "1")
    winner, loser = (Path("runs/sweep", name) for name in jobs_run)
    assert opened.count("test") == 1
    assert [RunFolder(path).is_finished() for path in (winner, loser)] == [True, False]
    place = ("--root", toy_root)
    assert "unbiased" in cli("evaluate", loser, "--split", "val", *place)
    with pytest.raises(SystemExit, match="has no predictions-test"):
        cli("evaluate", loser, *place)
    cli("predict", loser, "--out", loser / "predictions-test.csv", *place)

    settings = {"root": toy_root, "benchmark": "toy", "model": "mlp", "resolution": 8, "steps": 12}
    settings |= {"eval_every": 6, "precision": "float32", "lr": 1e-7}
    alone = train("upsampling", "quick", out="alone", **settings)
    fits, rows = rig.watch(loop.Loop, "fit", lambda *_: None), []
    assert train("upsampling", "quick", out=loser, log_to=rows.append, **settings).test == alone.test
    assert (fits, rows[-1]["final/worst_test"]) == ([], alone.test["worst"])
    assert (loser / "SHA256SUMS").read_bytes() == Path("alone/SHA256SUMS").read_bytes()


def test_a_loser_on_features_keeps_no_backbone_until_it_catches_up(command, cli, jobs_run, toy_root):
    cli(*command, "lr=0.01,1e-7", "--methods", "upsampling", "--seeds", "1", "--preset", "features")
    winner, loser = (Path("runs/sweep", name) for name in jobs_run)
    (whole,), (head,) = (path.glob("*.safetensors") for path in (winner, loser))
    assert head.stat().st_size < whole.stat().st_size / 10
    with pytest.raises(SystemExit, match="To finish the run"):
        cli("predict", loser, "--out", "loser.csv", "--root", toy_root)

    settings = {"root": toy_root, "benchmark": "toy", "model": "mlp", "resolution": 8, "steps": 12}
    for out in (loser, "alone"):
        train("upsampling", "features", out=out, eval_every=6, precision="float32", lr=1e-7, **settings)
    assert (loser / "SHA256SUMS").read_bytes() == Path("alone/SHA256SUMS").read_bytes()


def test_each_point_of_a_grid_has_its_own_identity(command, cli, jobs_run):
    Path("nets.py").write_text("from torch import nn\ndef colours():\n    return nn.AdaptiveAvgPool2d(1)\n")
    cli(*command, "label-model=mlp,nets.py:colours", "--methods", "upsampling", "--seeds", "1")
    assert sorted(pd.read_csv("runs/sweep/trials.csv")["outcome"]) == ["lost", "won"]


def test_a_stage_on_features_is_not_shared_once_their_backbone_has_changed(toy, toy_root):
    def shared_stages(lr):
        train("erm", "quick", root=toy_root, benchmark="toy", model="mlp", resolution=8, steps=1, lr=lr)
        jobs = Jobs(toy, toy_root, Path("sweep"), "features")
        return jobs.make(
            Variant("jtt"), {"weights": "runs/toy/erm-quick-seed0"}, 0, False
        ).terms.shared_stages

    assert shared_stages(0.1) == shared_stages(0.1) != shared_stages(0.2)


def test_a_method_goes_on_to_its_seeds_while_another_is_still_searching(command, cli, monkeypatch, jobs_run):
    def run(devices, jobs, then):
        assert [job.method for job in jobs] == ["erm"] * 2 + ["moo"] * 2
        for job in jobs[:2]:
            job.train()
            following = then(job, False)
        assert [(job.method, job.settings["seed"]) for job in following] == [("erm", 0), ("erm", 1)]
        raise UserError("That is enough.")

    monkeypatch.setattr(local, "run_locally", run)
    with pytest.raises(SystemExit, match="enough"):
        cli(*command, "--methods", "erm,moo", "--trials", "2", "--seeds", "2")


@pytest.mark.parametrize(
    ("jobs", "cores", "memory_for", "workers"),
    [(27, 2, 9, 2), (27, 2, 0, 1), (1, 16, 9, 1), (3, 2, 9, 1), (4, 16, 9, 4), (100, 16, 8, 8)],
)
def test_a_cpu_is_shared_as_jobs_and_memory_allow(jobs, cores, memory_for, workers):
    assert local.cpu_workers(jobs, cores, memory_for) == workers


def test_a_grid_is_tried_by_the_methods_that_have_its_settings(command, cli, jobs_run):
    saved = ("--save", "t.tex", "t.csv")
    grid = ("biases=gender,age", "repeats=2,5", "first-epochs=0.05", "lr=1e-3,0.001,0.01")
    printed = cli(*command, *grid, "--methods", "jtt,groupdro", "--seeds", "1", *saved)
    trials = pd.read_csv("runs/sweep/trials.csv")
    assert trials[["method", "repeats", "lr"]].fillna(0).to_numpy().tolist() == [
        *(["jtt", repeats, lr] for repeats in (2, 5) for lr in (0.001, 0.01)),
        *(["groupdro", 0, lr] for lr in (0.001, 0.01)),
    ]
    assert (trials["folder"].tolist(), set(trials["biases"])) == (jobs_run, {"gender,age"})
    assert trials["score"].tolist() == pytest.approx(trials["val_worst"].tolist())
    won = trials[trials["outcome"] == "won"]["folder"]
    scores = [RunFolder(Path("runs/sweep", name)).read_scores()["test"]["metrics"]["worst"] for name in won]
    assert pd.read_csv("t.csv")["worst"].tolist() == pytest.approx([score["value"] for score in scores])
    assert r"\toprule" in Path("t.tex").read_text()
    assert "No trial varied groupdro's adjustment, weight_lr." in printed


@pytest.mark.parametrize(
    ("pair", "fixed", "grid"),
    [
        ("biases=gender,age", "gender,age", None),
        ("weights=a,b.safetensors", "a,b.safetensors", None),
        ("sizes=[1,2]", "[1,2]", None),
        ("sizes=[1,2],[3]", None, ["[1,2]", "[3]"]),
        ("note=one,two", "one,two", None),
        ("patience=none, 3", None, [None, "3"]),
        ("optimizer=sgd,adam", None, ["sgd", "adam"]),
        ("model=mlp,resnet18", None, ["mlp", "resnet18"]),
        ("augment=none,ColorJitter", None, [None, "colorjitter"]),
    ],
)
def test_a_comma_separates_values_unless_it_belongs_to_one(pair, fixed, grid):
    @dataclass
    class Mine(Method):
        sizes: tuple[int, ...] = ()
        note: str = ""

    settings, name = Settings.parse([pair], [Mine], "quick"), pair.partition("=")[0]
    assert (settings.fixed.get(name), settings.grid.get(name)) == (fixed, grid)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["select=worst,last"], "cannot be compared"),
        (["lr=0.1,"], "empty value"),
        (["lr=0.1,-1"], "lr"),
        (["weight_decy=0,1"], "Did you mean weight_decay"),
        (["--save", "t.docx"], "names no format"),
        (["--guiding", "0.9"], "--benchmark A,B"),
    ],
)
def test_a_mistake_starts_no_job(command, cli_error, jobs_run, options, message):
    assert message in cli_error(*command, *options, "--methods", "erm")
    assert jobs_run == []


def test_the_advised_number_of_trials_is_the_least_that_varies_a_setting():
    needed = Variant("jtt").unreached("quick", {}, 2, None)
    assert list(needed) == ["first_epochs", "repeats"]
    for name, count in needed.items():
        default, trials = getattr(methods.find("jtt"), name), Variant("jtt").trials("quick", {}, count)
        assert [trial.get(name, default) != default for trial in trials] == [False] * (count - 1) + [True]
    assert Variant("jtt").unreached("quick", {}, max(needed.values()), None) == {}


def test_guiding_shares_are_built_once_and_plotted(cli, server, monkeypatch, jobs_run, rig):
    server.files = miniatures.mnist(monkeypatch)
    cli("build", "--benchmark", "colored-mnist", "--mirror", server.url("good"))
    figures = rig.watch(curve, "figure_bytes", lambda _, figure, kind: figure)
    command = ("sweep", "--benchmark", "colored-mnist", "--methods", "erm", "--seeds", 1, "--save", "t.csv")
    for _ in range(2):
        cli(*command, "--guiding", "0.5", "0.8", "--set", "steps=2", "resolution=4")
    assert len(jobs_run) == 2
    axes, table = figures[0].axes[0], pd.read_csv("t.csv")
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0.5", "0.8"]
    metric = store.load("colored-mnist-0.5").record.metric
    assert axes.lines[0].get_ydata().tolist() == pytest.approx(table[metric].tolist())
    assert Path("runs/sweep/curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("select", "rule", "selection"),
    [
        ("worst-class", "worst-class", "best validation worst-class"),
        ("inferred", "inferred", "best validation inferred"),
        ("last", "indist", "last step; settings by validation indist"),
    ],
)
def test_an_entry_says_truly_whether_bias_labels_chose_it(
    command, cli, jobs_run, toy, select, rule, selection
):
    rng = np.random.default_rng(0)
    labels = {bias.column: rng.permutation(toy.table[bias.column]) for bias in toy.record.attributes}
    store.save(toy.assemble(toy.record, toy.table.assign(**labels)), "scrambled")
    options = (f"select={select}", "lr=0.003,0.03", "steps=4", "--methods", "erm")
    cli(*command, *options, "--out", "a")
    cli(*command, *options, "--out", "b", "--root", "scrambled", "--seeds", 1)
    true, scrambled = (pd.read_csv(f"{out}/trials.csv")[["judged_by", "score", "outcome"]] for out in "ab")
    entry = json.loads(Path("entries/erm-quick/entry.json").read_text())
    assert (set(true["judged_by"]), entry["selection"]) == ({rule}, selection)
    assert entry["validation_labels"] == (not true.equals(scrambled)) == (select == "last")


@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_every_methods_trials_are_valid_and_distinct(preset):
    for name in methods.summaries():
        trials = Variant(name).trials(preset, {}, 9)
        assert len({repr(resolve(methods.find(name), preset, trial)) for trial in trials}) == 9
        assert Variant(name).trials(preset, {}, 4) == [{}, *trials[1:4]]
    assert {trial["lr"] for trial in Variant("moo").trials(preset, {"lr": 0.5}, 9)} == {0.5}


@pytest.mark.parametrize(
    ("table", "rows"), {"1": 11, "2": 9, "4": 9, "7": 6, "8": 8, "9": 5, "A2": 3}.items()
)
def test_each_table_has_the_papers_rows(table, rows):
    variants = table_variants(table, "paper")
    distinct = {repr(resolve(methods.find(v.method), "paper", v.settings)) for v in variants}
    assert len({variant.name for variant in variants}) == len(distinct) == rows


def test_table_a2_trains_with_two_biases_and_scores_with_four(command, cli, jobs_run):
    printed = cli(*command, "--table", "A2", "--seeds", "1")
    file, place = Path("runs/sweep", jobs_run[-1], "predictions-test.csv"), command[1:5]
    scores = json.loads(cli("evaluate", file, *place, "--biases", "gender,age,mouth,smiling", "--json"))
    assert "CCCC" in printed
    assert re.search(".*".join(f"{scores['metrics'][m]['value']:.1f}" for m in ("CCCC", "unbiased")), printed)
    assert (
        json.loads(Path("runs/sweep", jobs_run[-1], "config.json").read_text())["settings"]["biases"]
        == "gender,age"
    )
