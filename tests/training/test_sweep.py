import json
import re
from pathlib import Path

import pytest

from multiceleba import UserError
from reference_training import Method, methods
from reference_training.config.resolve import resolve
from reference_training.engine import loop
from reference_training.runs.folder import RunFolder
from reference_training.runs.identity import user_code
from reference_training.sweeps.plan import Variant, table_variants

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
    # The second is made the best on validation, and the worst on test.
    for position, folder in enumerate(trials):
        scores = json.loads((folder / "scores.json").read_text())
        scores["val"]["metrics"]["worst"]["value"] = [10, 30, 20][position]
        scores["test"]["metrics"]["worst"]["value"] = [99, 0, 99][position]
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
    assert any(trial.get("frozen") for trial in Variant("lff").trials("paper", {}, 9))


def test_a_data_sets_epochs_bring_their_own_validations():
    config = resolve(methods.find("subg"), "paper", {}, "celeba")[0]
    assert (config.epochs, config.eval_every) == (50, None)


def test_in_real_processes_a_crash_takes_only_its_own_method(command, cli_error, capsys):
    Path("crash.py").write_text(
        "import os\nimport reference_training\n\n"
        "class Crash(reference_training.Method):\n    def setup(self):\n        os._exit(3)\n"
    )
    assert "1 method did not finish" in cli_error(
        *command, "--methods", "crash.py,erm", "--seeds", "1", "--devices", "cpu,cpu"
    )
    assert [path.parent.name[:3] for path in Path("runs/sweep").glob("*/scores.json")] == ["erm"]
    assert "UNFINISHED" in capsys.readouterr().out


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
