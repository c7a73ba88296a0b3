import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from multiceleba.__main__ import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help_works_as_a_module_and_imports_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", f"multiceleba.{command}", "--help"]
    result = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    assert f"multiceleba {command}" in result.stdout
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {"torch", "pandas"}
    if command != "train":  # Its settings take None, and both forms of each switch.
        assert not re.search(r"\(default:\W+(True|False|None)?\)", result.stdout)


def test_a_mistake_is_one_line_on_standard_error():
    result = subprocess.run(
        [sys.executable, "-m", "multiceleba", "evaluate", "p.csv"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "multiceleba build" in result.stderr


def test_list_shows_what_is_built_and_available(cli, toy_root):
    assert "nothing yet" in cli("list")
    printed = cli("list", "--root", toy_root)
    for name in ("toy (synthetic)", "waterbirds", "recommended", "groupdro", "gradnorm"):
        assert name in printed
    assert "high cheekbones, male, old" in cli("list", "--root", toy_root, "--benchmark", "toy")


def test_in_the_demo_erm_takes_the_shortcuts_and_moo_does_better(cli):
    story, out = cli("demo").splitlines(), Path("multiceleba-demo")
    assert story[0].startswith("SYNTHETIC")
    assert len(story) <= 24
    assert [Path(line.split()[-1]) for line in story[-2:]] == [
        out / "leaderboard.html",
        out / "inspection.html",
    ]
    assert set(re.findall(r"% of (\w+) faces", "".join(story))) == {"young", "male"}
    erm, moo = (
        json.loads((out / f"runs/{m}-0/scores.json").read_text())["test"]["metrics"] for m in ("erm", "moo")
    )
    assert min(erm["reliance_gender"]["low"], erm["reliance_age"]["low"]) > 10
    assert moo["unbiased"]["low"] > erm["unbiased"]["high"]
    assert (out / "analysis/attributes.txt").read_text().count("SHORTCUT") == 2
    assert "demo (synthetic)" in (out / "leaderboard.html").read_text("utf-8")
    assert "demo (synthetic)" in (out / "inspection.html").read_text("utf-8")
    assert (out / "log.txt").read_text("utf-8").count("$ multiceleba train") == 6


def test_the_demo_leaves_a_folder_of_other_files_alone(cli_error, tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert "holds other files" in cli_error("demo", "--out", tmp_path)
