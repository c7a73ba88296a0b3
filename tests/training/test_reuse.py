"""A stored result is handed back only if it is this very run's, and whole. No other is ever lost."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from torchvision.transforms import v2

from multiceleba import UserError
from multiceleba.benchmark import store
from reference_training import Method, load_model, train
from reference_training.engine import loop
from reference_training.networks.tensor_files import read_tensors, write_tensors
from reference_training.runs import identity
from reference_training.runs.submission import describe_runs
from reference_training.user_code import libraries

pytestmark = pytest.mark.usefixtures("quick_reports")
TINY = {"model": "mlp", "resolution": 4, "batch_size": 8, "steps": 4, "eval_every": 2, "select": "last"}
TINY |= {"precision": "float32", "lr": 0.01, "averaging": 0}
SWEEP = ("sweep", "--benchmark", "folder", "--root", ".", "--entries", "entries", "--preset", "quick")
SWEEP += ("--methods", "m.py", "--set", *(f"{name}={value}" for name, value in TINY.items()))
METHOD = """import helper
from reference_training import Method

class Mine(Method):
    def loss(self, batch):
        return self.model(batch.images)[range(8), batch.targets].sub(helper.GOAL).square().mean()
"""


@pytest.fixture(autouse=True)
def _place(tmp_path):
    """48 images of noise, and a method with a helper."""
    shutil.copytree(Path(__file__).parents[1] / "formats/v1", tmp_path, dirs_exist_ok=True)
    shutil.rmtree("entries")
    Path("m.py").write_text(METHOD)
    Path("helper.py").write_text("GOAL = +1")


def run(method="m.py", **changes):
    return train(method, "quick", **({"benchmark": "folder", "root": ".", "out": "run"} | TINY | changes))


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


def flip(path, place):
    data = bytearray(Path(path).read_bytes())
    data[place] ^= 1
    Path(path).write_bytes(data)


def interrupt(monkeypatch, *method, **changes):
    save = loop.checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop.checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run(*method, **changes)


CHANGES = {
    "helper": lambda patch: Path("helper.py").write_text("GOAL = -1"),
    "image": lambda patch: shutil.copyfile("images/01.png", "images/00.png"),
    "library": lambda patch: patch.setattr(libraries, "_versions", lambda package: {package: "99"}),
    "source": lambda patch: [
        patch.setattr(identity, "_SOURCE_AT_IMPORT", "new"),
        patch.setattr(identity, "_own_source", lambda: "new"),
    ],
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_it_trains_anew_and_keeps_the_earlier_run(change, monkeypatch):
    run()
    first = files("run")
    CHANGES[change](monkeypatch)
    run()
    assert files("earlier-1-run") == first
    run(out="fresh")
    assert files("run") == files("fresh") != first
    run(out="other", seed=1)
    with pytest.raises(UserError, match="differ in more than the seed"):
        describe_runs([Path("earlier-1-run"), Path("other")], store.load("folder", ".").record)


@pytest.mark.parametrize(("change", "resumes"), {"helper": False, "image": False, "source": True}.items())
def test_a_checkpoint_outlives_only_an_upgrade_and_the_record_says_so(change, resumes, monkeypatch, caplog):
    interrupt(monkeypatch)
    CHANGES[change](monkeypatch)
    caplog.set_level(logging.INFO, "multiceleba")
    run()
    assert ("Resuming" in caplog.text) == resumes != Path("earlier-1-run/checkpoints").exists()
    assert len(json.loads(Path("run/config.json").read_text())["begun_with"]) == resumes
    run()
    assert ("finished already" in caplog.text) != resumes


def test_the_same_run_is_handed_back_on_another_machine_but_not_a_class_without_a_file(monkeypatch):
    first = run()
    monkeypatch.setattr("platform.python_version", lambda: "3.99")
    monkeypatch.setattr("reference_training.engine.hardware.Hardware.__str__", lambda self: "another")
    assert run() == first
    for _ in range(2):
        run(type("Typed", (Method,), {"__module__": "a_notebook"}), out="typed")
    assert [path.name for path in Path().glob("earlier*")] == ["earlier-1-typed"]


def test_a_default_folder_takes_other_settings_and_a_mistake_moves_nothing():
    folder = Path(run(out=None).folder)
    first = files(folder)
    with pytest.raises(UserError, match="Unknown model"):
        run(out=None, model="resnet17")
    assert (files(folder), list(folder.parent.iterdir())) == (first, [folder])
    run(out=None, steps=6)
    assert files(folder.with_name(f"earlier-1-{folder.name}")) == first


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: flip(path, -3)], ids=["missing", "flipped"])
def test_a_run_with_any_file_missing_or_damaged_is_not_finished(damage):
    first, whole = run(), files("run")
    for name in whole:
        damage(Path("run", name))
        with pytest.raises(UserError):
            describe_runs([Path("run")], store.load("folder", ".").record)
        assert (run(), files("run")) == (first, whole)


@pytest.mark.parametrize("content", [b"", b"[" * 10**5, b'{"settings":' + b"[" * 10**5, b"\xff", b"[]", None])
def test_an_unreadable_record_is_one_message(content):
    path = Path("interrupted/config.json")
    path.write_bytes(content or b"")
    if content is None:
        os.truncate(path, 1 << 30)
    with pytest.raises(UserError, match=r"config\.json is (not valid|over the limit).*another --out"):
        run(out="interrupted")


def test_a_flipped_bit_anywhere_in_saved_tensors_is_noticed():
    path, tensors = Path("saved.safetensors"), {"weight": torch.arange(4.0)}
    write_tensors(path, tensors, {"step": 12})
    whole = path.read_bytes()
    assert read_tensors(path)[1] == b'{"step":12}'
    torch.testing.assert_close(safetensors.torch.load(whole), tensors)
    for bit in range(0, 8 * len(whole), 5):
        path.write_bytes((int.from_bytes(whole, "big") ^ 1 << bit).to_bytes(len(whole), "big"))
        with pytest.raises(UserError):
            read_tensors(path)


def entries():
    return {path.name: files(path) for path in Path("entries").glob("[!.]*")}


def test_a_sweep_under_new_code_supersedes_its_entry(cli, jobs_run):
    cli(*SWEEP)
    first = entries()
    Path("helper.py").write_text("GOAL = -1")
    cli(*SWEEP)
    assert files("entries/.superseded/mine-quick-1") == first["mine-quick"]
    assert entries().keys() == first.keys()
    for seed, job in enumerate(jobs_run[3:]):
        paths = f"entries/mine-quick/seed-{seed}.csv.gz", f"runs/sweep/{job}/predictions-test.csv"
        assert np.array_equal(*(np.loadtxt(path, str, delimiter=",", usecols=(0, 1)) for path in paths))
    assert (len(jobs_run), entries() == first) == (6, False)


def test_other_sweeps_and_entries_made_by_hand_neither_block_nor_displace_one_another(cli, jobs_run):
    folders = [run(out=f"seed{seed}", seed=seed).folder for seed in range(3)]
    cli("leaderboard", "add", *folders, *SWEEP[1:7], "--name", "mine-quick", "--code", "ours")
    for count, options in [(2, ["steps=6"]), (3, []), (3, ["--seeds", 1]), (4, ["--seeds", 4]), (4, [])]:
        before = entries()
        cli(*SWEEP, *options)
        assert (len(entries()), entries() | before) == (count, entries())


def test_an_edit_during_a_sweep_is_not_taken_for_the_code_it_began_with(cli_error, jobs_run, monkeypatch):
    monkeypatch.setattr(Method, "setup", lambda self: Path("helper.py").write_text("GOAL = -1"))
    assert "did not finish" in cli_error(*SWEEP)
    assert len(list(Path("runs/sweep").glob("*/config.json"))) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
def test_a_killed_sweep_takes_its_job_with_it():
    command = [sys.executable, "-m", "multiceleba", *SWEEP, "steps=3000", "--seeds", "1"]
    with subprocess.Popen(command) as sweep:
        while sweep.poll() is None and not (logs := list(Path("runs/sweep").glob("*/metrics.csv"))):
            time.sleep(0.02)
        sweep.send_signal(signal.SIGKILL)  # It cannot be caught, so it stands for every other end.
    with filelock.FileLock(logs[0].with_name(".lock"), timeout=10):
        assert not logs[0].with_name("scores.json").exists()


AUGMENTATION = """import helper, random
def darken(image):
    return image.point(lambda value: value - random.randrange(100) * helper.GOAL)
"""


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def test_an_augmented_run_resumes_exactly_and_follows_edits_to_its_code(monkeypatch):
    Path("aug.py").write_text(AUGMENTATION)
    mine = {"augment": f"{Path.cwd()}/aug.py:darken", "shift": 1}
    run("erm", out="unbroken", **mine)
    interrupt(monkeypatch, "erm", **mine)
    assert weights(run("erm", **mine).folder) == weights("unbroken")
    Path("helper.py").write_text("GOAL = 0")
    assert weights(run("erm", **mine).folder) != weights("unbroken")
    described = describe_runs([Path("run")], store.load("folder", ".").record)[0]
    assert described["settings"]["augment"] == "aug.py:darken"
    assert "code" not in described
    Path("aug.py").unlink()
    assert load_model("run").architecture.model == "mlp"


def test_a_callable_augments_only_training_batches_and_is_part_of_the_identity(caplog):
    def filled(value):
        return v2.Compose([v2.RandAugment(), lambda image: image.point(lambda _: value)])

    white = weights(run("erm", augment=filled(255)).folder)
    assert pd.read_csv("run/predictions-test.csv")["prob_0"].nunique() > 1
    with caplog.at_level(logging.INFO):
        run("erm", augment=filled(255))
    assert "finished already" in caplog.text
    assert weights(run("erm", augment=filled(0)).folder) != white


def test_a_sweep_takes_an_augmentation_in_any_spelling(cli, jobs_run):
    for spelling in ("colour-jitter", "ColorJitter"):
        cli(*SWEEP, "--augment", spelling)
    (entry,) = Path("entries").glob("*/entry.json")
    assert (len(jobs_run), json.loads(entry.read_text())["settings"]["augment"]) == (3, "colorjitter")


@pytest.mark.parametrize(("values", "resumes"), [("uv", True), ("uvw", False)])
def test_a_run_of_version_1_resumes_only_with_the_same_cells(values, resumes, cli, monkeypatch):
    rows = [(split, y, a) for split in ("train", "val", "test") for y in (0, 1) for a in [values[y], *values]]
    table = pd.DataFrame(rows, columns=["split", "y", "a"])
    table.assign(filename=[f"images/{row:02d}.png" for row in table.index]).to_csv("t.csv", index=False)
    cli("build", "--table", "t.csv", "--biases", "a", "--name", "t", "--root", ".")
    interrupt(monkeypatch, "erm", benchmark="t")
    path = Path("run/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1, "input_hashes": {}}))
    run("erm", benchmark="t")
    assert Path("earlier-1-run/checkpoints").exists() != resumes


def kept_runs(*changes, **settings):
    """How many earlier runs are kept after each change and a further call."""
    counts = []
    for change in changes:
        change()
        run(**settings)
        counts.append(len(list(Path().glob("earlier-*"))))
    return counts


NAMING = """from dataclasses import dataclass
from reference_training import Method

@dataclass
class Mine(Method):
    table: str = "tables/a"
    more: tuple[str, ...] = ()
"""


@pytest.mark.parametrize("settings", [{}, {"table": "", "more": ["other", "tables"]}])
def test_a_file_or_folder_that_a_setting_names_counts(settings):
    Path("m.py").write_text(NAMING)
    Path("tables").mkdir()
    edits = [("tables/a", "1"), ("unrelated", "1"), ("tables/a", "22")]
    assert kept_runs(*(partial(Path(n).write_text, text) for n, text in edits), **settings) == [0, 0, 1]


def test_a_network_registered_with_timm_counts(monkeypatch):
    def register(width):
        def my_net(pretrained=False, **options):
            return timm.models.ResNet(timm.models.BasicBlock, (1,) * 4, channels=(width,) * 4, num_classes=0)

        monkeypatch.setitem(timm.models._registry._model_entrypoints, "my_net", my_net)

    changes = (partial(register, width) for width in (4, 4, 8))
    assert kept_runs(*changes, model="my_net", pretrained=False) == [0, 0, 1]


@pytest.mark.parametrize(("installer", "kept"), [("pip", [0, 0, 1]), ("conda", [0, 0, 0])])
def test_a_package_installed_from_a_folder_counts_by_its_source(installer, kept, monkeypatch):
    name = f"lab_{installer}"
    info = Path(f"site-packages/{name}-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "INSTALLER").write_text(installer)
    (info / "direct_url.json").write_text('{"url": "file:///lab", "dir_info": {}}')
    monkeypatch.syspath_prepend(info.parent.absolute())
    monkeypatch.setattr(libraries, "packages_distributions", lambda: {name: [name]})
    Path("helper.py").write_text(f"from {name} import GOAL")

    def install(goal):
        info.with_name(f"{name}.py").write_text(f"GOAL = {goal}")
        libraries._first_source.cache_clear()  # As in a new process.

    assert kept_runs(*(partial(install, goal) for goal in (1, 1, 2))) == kept
