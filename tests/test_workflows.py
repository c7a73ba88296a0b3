import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import leaderboards

WORKFLOWS = sorted(Path(__file__).parents[1].glob(".github/workflows/*.yml"))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="no actionlint on PATH")
def test_actionlint_finds_nothing():
    linted = subprocess.run(["actionlint", *WORKFLOWS], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.name)
def test_a_pull_request_gets_no_secret_and_its_text_no_shell(workflow):
    text = workflow.read_text("utf-8")
    risky = ("secrets.", "pull_request_target", "github.event", "github.head_ref", ": write")
    assert [word for word in risky if word in text] == []
    assert "permissions:\n  contents: read" in text


def test_the_workflow_knows_every_shipped_benchmark_and_passes_none_unchecked():
    assert {path.name for path in leaderboards.SHIPPED.iterdir()} <= leaderboards.BUILT_WITH.keys()
    assert leaderboards.verdict(Path("new"), Path("site"), None).startswith("FAILED")
    assert leaderboards.verdict(Path("bar"), Path("site"), None).startswith("NOT CHECKED")
