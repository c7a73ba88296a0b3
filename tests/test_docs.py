"""The documentation's Python examples run, on a synthetic stand-in for the benchmark."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import timm
import torch

from multiceleba.benchmark import store
from multiceleba.datasets import published
from reference_training import methods
from reference_training.config.schema import PRESETS
from tests.miniatures import picture

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", REPOSITORY / "DATASET_CARD.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def stand_in(toy, monkeypatch):
    """Small images, few of them, and random weights where the Hub's are asked for."""
    small = replace(toy.record.preprocessing, size=16)
    few = toy.table[(toy.table["split"] > 0) | (toy.table.index % 5 == 0)]
    store.save(
        replace(toy, table=few, record=replace(toy.record, name="multiceleba", preprocessing=small)), None
    )
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False})
    )


@pytest.mark.usefixtures("stand_in")
def test_a_method_from_the_users_own_file(cli):
    Path("focal.py").write_text(examples(REPOSITORY / "docs" / "extending.md")[0])
    command = ("train", "--method", "focal.py", "--preset", "quick", "--gamma", "1", "--model", "mlp")
    command += ("--resolution", "8", "--steps", "5")
    assert "unbiased" in cli(*command)
    assert '"gamma": 1.0' in Path("runs/BalancedFocal-quick-seed0/config.json").read_text()
    Path("focal.py").write_text(Path("focal.py").read_text() + "\nHELPER = 2\n")
    assert "unbiased" in cli(*command)
    assert Path("runs/earlier-1-BalancedFocal-quick-seed0/scores.json").exists()


@pytest.mark.usefixtures("stand_in")
def test_moo_in_the_users_own_loop():
    names = {}
    exec(examples(REPOSITORY / "docs" / "extending.md")[1], names)
    weights = names["weighting"].weights
    assert weights.sum().item() == pytest.approx(1)
    assert not torch.equal(weights, torch.full((4,), 0.25))


def test_a_data_set_in_one_file(cli, monkeypatch):
    Path("pets.py").write_text(examples(REPOSITORY / "docs" / "extending.md")[2])
    monkeypatch.setattr(published, "__path__", [str(Path.cwd())])
    monkeypatch.setattr(published, "__file__", "__init__.py")
    for parts in product(["train", "test"], ["cat", "dog"], ["indoors", "outdoors"], ["1.jpg", "2.jpg"]):
        picture(Path("pets", *parts))
    assert "dog, outdoors" in cli("build", "--benchmark", "pets", "--source", ".")
    assert store.load("pets").split("test").cell_sizes.tolist() == [2] * 4


def test_every_method_and_data_set_is_in_its_table():
    for page, names in {"methods": methods.summaries(), "benchmarks": published.summaries()}.items():
        text = (REPOSITORY / "docs" / f"{page}.md").read_text("utf-8")
        assert [name for name in names if name != "multiceleba" and f"| `{name}`" not in text] == []


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.stem != "extending"], ids=lambda page: page.name
)
def test_examples_run_and_print_something(page, capsys, monkeypatch):
    monkeypatch.setitem(PRESETS, "quick", {"steps": 2, "batch_size": 64})
    for example in examples(page):
        exec(example, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
