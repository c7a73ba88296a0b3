"""`evaluate` takes a run's folder for the split's file in it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from multiceleba import MultiCelebA
from multiceleba._util.files import sha256_of

FILE = Path("finished/predictions-test.csv")


@pytest.fixture(autouse=True)
def _version_1(monkeypatch, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "formats/v1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("MULTICELEBA_HOME", str(tmp_path))


def test_the_run_names_its_benchmark(cli):
    for split in ("val", "test"):
        file = ("evaluate", f"finished/predictions-{split}.csv", "--benchmark", "array")
        assert cli("evaluate", "finished", "--split", split) == cli(*file, "--split", split)
    assert f"{FILE} minus finished" in cli("evaluate", FILE, "--against", "finished")
    test = MultiCelebA(split="test", benchmark="array")
    assert test.evaluate("finished") == test.evaluate(FILE)


def test_it_needs_no_heavy_library():
    code = "from multiceleba.evaluate import main; main(['finished']); import sys; print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"unbiased", "torch", "sklearn", "scipy"} & set(printed.split()) == {"unbiased"}


def test_refusals(cli, cli_error):
    assert "predict --split train" in cli_error("evaluate", "finished", "--split", "train")
    assert "has not finished" in cli_error("evaluate", "interrupted")
    assert "no config.json" in cli_error("evaluate", "images")
    Path("finished/SHA256SUMS").write_text(f"{sha256_of(FILE)}  {FILE.name}\n")
    assert "unbiased" in cli("evaluate", "finished")
    FILE.write_text(FILE.read_text().replace(",1", ",0", 1))
    assert "not as its run left it" in cli_error("evaluate", "finished")


def test_a_run_on_other_labels_is_refused_though_its_ids_fit(cli_error):
    record = Path("finished/config.json")
    record.write_text(record.read_text().replace('"39ee', '"0000'))
    assert "other images or labels" in cli_error("evaluate", FILE, "--against", "finished")
