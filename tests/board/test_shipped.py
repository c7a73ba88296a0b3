import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.leaderboards import BUILT_WITH
from multiceleba import MultiCelebA, UserError
from multiceleba.board import folders
from multiceleba.board.folders import SHIPPED, entries_in
from multiceleba.predictions.writing import predictions_csv

OWN = Path("benchmarks", "leaderboard", "toy")


@pytest.fixture
def shipped(add, monkeypatch):
    """In place of the package's: two entries of one method for the toy, and one for other images."""
    add("moo-quick", 0.7, method="moo")
    add("moo-features", method="moo", features=True)
    add("foreign")
    path = OWN / "foreign" / "entry.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprint": "0" * 64}))
    monkeypatch.setattr(folders, "SHIPPED", Path("package").absolute())
    return shutil.move(OWN, folders.SHIPPED / "another-name")


@pytest.fixture
def evaluate(cli, toy_root):
    return lambda *arguments: cli("evaluate", *arguments, "--root", toy_root, "--benchmark", "toy")


def test_own_entries_rank_beside_the_shipped_ones_and_stay_outside_the_package(shipped, add, board, caplog):
    before = sorted(shipped.rglob("*"))
    add("moo-quick", 0.9, method="moo")
    shown = board("show")
    assert shown.index("moo (moo-quick)") < shown.index("moo (shipped moo-quick)")
    assert "foreign" not in shown + board("check") + caplog.text
    assert "shipped" not in board("show", "--only-mine")
    assert sorted(shipped.rglob("*")) == before
    shutil.copytree(shipped / "moo-features", OWN / "copy")
    assert board("check").count(" ok ") == 3
    with pytest.raises(SystemExit, match="refused 1 folder"):
        board("check", "--entries", shipped)


def test_against_an_entry_is_against_its_files(shipped, evaluate):
    expected = evaluate("0.csv", "--json", "--against", *sorted(shipped.glob("moo-quick/*.gz")))
    for name in ("MOO", "moo-quick", shipped / "moo-quick"):
        assert evaluate("0.csv", "--json", "--against", name) == expected
    assert "0.csv minus the entry moo-quick" in evaluate("0.csv", "--against", "moo")
    shutil.copytree(shipped / "moo-quick", OWN / "mine")
    assert evaluate("0.csv", "--json", "--against", "mine") == expected
    for name, cause in {
        "mooo": "one of: moo-features, moo-quick",
        "moo.csv": "does not exist",
        shipped / "foreign": "other images",
    }.items():
        with pytest.raises(SystemExit, match=cause):
            evaluate("0.csv", "--against", name)


def test_one_run_given_twice_is_refused_but_two_that_agree_are_not(evaluate, toy, toy_root):
    test = toy.split("test")
    for name, sureness in {"a.csv": 0.8, "copy.csv": 0.8, "b.csv": 0.9}.items():
        scores = np.where(np.eye(2, dtype=bool)[test.targets], sureness, 1 - sureness)
        Path(name).write_bytes(predictions_csv(test, test.targets, scores))
    Path("classes.csv").write_bytes(predictions_csv(test, test.targets))
    for files in (["a.csv"] * 2, ["a.csv", "classes.csv"], ["b.csv", "--against", "a.csv", "copy.csv"]):
        with pytest.raises(SystemExit, match="counted twice"):
            evaluate(*files)
    assert "2 runs" in evaluate("a.csv", "b.csv")
    with pytest.raises(UserError, match="argument 1 and argument 3"):
        MultiCelebA(toy_root, "test", benchmark="toy").evaluate("a.csv", "b.csv", "copy.csv")


@pytest.mark.parametrize("name", ["multi-color-mnist", "multi-color-mnist-on-test", "bar"])
def test_the_shipped_entries_of_other_data_sets_pass_the_check(real_data, cli, name):
    cli("build", "--source", real_data, "--labels-only", "--benchmark", *BUILT_WITH[name])
    assert cli("leaderboard", "check", "--benchmark", name).count(" ok ") == len(entries_in(SHIPPED / name))


def test_the_shipped_entries_pass_the_check(sample_root, cli):
    printed = cli("leaderboard", "check", "--root", sample_root)
    assert printed.count(" ok ") == len(entries_in(SHIPPED / "multiceleba-partial"))
