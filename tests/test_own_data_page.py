"""The page on users' own data does what it says, from its own code."""

import re
import shlex
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "own-data.md").read_text("utf-8")


@pytest.mark.usefixtures("jobs_run")
def test_a_messy_table_becomes_a_comparison_of_two_methods(cli, caplog, capsys):
    walk = PAGE[PAGE.index("## From a hospital") : PAGE.index("## What it reads")]
    blocks = re.findall(r"```(\w+)\n(.*?)```", walk, re.DOTALL)
    assert [kind for kind, _ in blocks] == ["python", "bash", "text", "bash", "text", "python"]
    make, build, said, sweep, _, from_python = (code for _, code in blocks)

    exec(make, {})
    printed = cli(*shlex.split(build)[1:]) + "\n".join(caplog.messages).replace(f"{Path.cwd()}/", "")
    assert [line for line in said.splitlines() if line != "..." and line not in printed] == []

    compared = cli(*shlex.split(sweep)[1:])
    rows = [re.split(r"\s{2,}", line.strip()) for line in compared.splitlines()]
    column = next(row for row in rows if row[0] == "method").index("unbiased")
    unbiased = {row[0]: row[column].split()[0] for row in rows if len(row) > column}
    assert float(unbiased["logit-adjustment"]) > 75 > 65 > float(unbiased["erm"])

    exec(from_python, {})
    assert "'Patient ID'" in capsys.readouterr().out
