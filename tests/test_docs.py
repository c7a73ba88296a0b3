"""The documentation's Python examples run, on a synthetic stand-in, and all that it points to exists."""

import re
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise, product
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
import timm
from markdown_it import MarkdownIt

import multiceleba
import reference_training
from multiceleba import MultiCelebA
from multiceleba.benchmark import store
from multiceleba.datasets import published
from reference_training import methods
from reference_training.config.schema import PRESETS
from tests.miniatures import picture

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / f"{name}.md" for name in ("README", "DATASET_CARD", "CONTRIBUTING")]
PAGES += sorted(REPOSITORY.glob("docs/*.md"))
PRINTED = {
    # One class for every image is right in half of the cells.
    "README": r"^unbiased +50\.0 [\s\S]*^worst +0\.0 ",
    "scoring": r"^unbiased +50\.0 [\s\S]*^50\.0 0\.0$",
    "loading": r"^[GC]{2} +image_id +target +gender +age ",
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def first_loss(run):
    return pd.read_csv(run / "metrics.csv")["loss"].dropna().iloc[0]


@pytest.fixture
def stand_in(toy, monkeypatch):
    """Small images, few of them, a narrow ResNet, and random weights where the Hub's are asked for."""
    small = replace(toy.record.preprocessing, size=16)
    few = toy.table[(toy.table["split"] > 0) | (toy.table.index % 5 == 0)]
    store.save(
        replace(toy, table=few, record=replace(toy.record, name="multiceleba", preprocessing=small)), None
    )
    create, narrow = timm.create_model, {"resnet18.tv_in1k": {"channels": (8, 8, 8, 8)}}
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, **options: create(name, **options | narrow.get(name, {}) | {"pretrained": False}),
    )


@pytest.mark.usefixtures("stand_in")
def test_a_method_from_the_users_own_file(cli):
    Path("focal.py").write_text(examples(REPOSITORY / "docs" / "extending.md")[0])
    command = ("train", "--method", "focal.py", "--preset", "quick", "--gamma", "1", "--model", "mlp")
    command += ("--resolution", "8", "--steps", "5")
    printed, run = cli(*command), Path("runs/BalancedFocal-quick-seed0")
    assert '"gamma": 1.0' in (run / "config.json").read_text()
    cli(*command, "--gamma", "0", "--out", "plain")
    # The focal factor is below 1, so it lowers the first step's loss.
    assert 0 < first_loss(run) < 0.9 * first_loss(Path("plain"))
    Path("focal.py").write_text(Path("focal.py").read_text() + "\nHELPER = 2\n")
    assert cli(*command) == printed
    assert Path("runs/earlier-1-BalancedFocal-quick-seed0/scores.json").exists()


def test_a_data_set_in_one_file(cli, monkeypatch):
    Path("pets.py").write_text(examples(REPOSITORY / "docs" / "extending.md")[1])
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
    "page",
    [p for p in PAGES if examples(p) and p.stem not in ("extending", "own-loop", "own-data")],
    ids=lambda page: page.name,
)
def test_examples_run_and_print_what_they_should(page, capsys, monkeypatch):
    monkeypatch.setitem(PRESETS, "quick", {"steps": 2, "batch_size": 64})
    for example in examples(page):
        exec(example, {})
    printed = capsys.readouterr().out
    assert re.search(PRINTED.get(page.stem, r"\w"), printed, re.MULTILINE)
    if page.stem == "training":
        report = MultiCelebA(split="test").evaluate("runs/moo-quick-seed0/predictions-test.csv")
        assert str(report["unbiased"]) in printed.splitlines()


def test_every_public_name_has_a_docstring_and_is_in_the_overview():
    overview = (REPOSITORY / "docs" / "api.md").read_text("utf-8")
    for package in (multiceleba, reference_training):
        for name in package.__all__:
            assert f"`{name}`" in overview
            # A dataclass without a docstring gets its signature as one.
            assert not (getattr(package, name).__doc__ or f"{name}(").startswith(f"{name}(")


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    headings = (text.content for opening, text in pairwise(tokens) if opening.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(file, anchor):
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not exists(*link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_modules_names_and_paths_that_a_page_shows_exist(page):
    text, ours = page.read_text("utf-8"), "(?:multiceleba|reference_training|benchmarks|tests)"
    for module, names in re.findall(rf"\bfrom ({ours}[\w.]*) import (\([^)]*|[\w, ]+)", text):
        for name in re.findall(r"(?:^|[(,])\s*(\w+)", names):
            resolve_name(f"{module}.{name}")
    assert [
        name for name in re.findall(rf"python -m ({ours}[a-z_.]*\w)\s", text) if not find_spec(name)
    ] == []
    for name in re.findall(r"`((?:multiceleba|reference_training)(?:\.\w+)+)[`(]", text):
        resolve_name(name)
    # A capital marks a placeholder, as in `benchmarks/leaderboard/BENCHMARK`.
    paths = re.findall(rf"(?<![\w/.-]){ours}/[\w./-]*[\w/]", text)
    assert [path for path in paths if path.islower() and not (REPOSITORY / path).exists()] == []
