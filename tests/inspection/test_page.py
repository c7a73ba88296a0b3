import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from multiceleba.benchmark import store
from multiceleba.benchmark.record import Provenance
from multiceleba.sources.images import ImageSource
from tests.inspection.simulated import split_of

HOSTILE = '<img src=x onerror="window.hacked=1"></style></title>\x1b[31m' + "w" * 80


def smiling_model(split, probabilities=True):
    """It is surer of its mistakes the later they come."""
    smiling, sureness = split.rows["label:Smiling"], np.linspace(0.6, 0.99, len(split))
    classes = np.where(np.arange(len(split)) % 3, smiling, split.targets)
    table = pd.DataFrame({"image_id": split.ids, "prediction": classes})
    if probabilities:
        table["prob_1"] = np.where(classes, sureness, 1 - sureness)
    table.to_csv("p.csv", index=False)
    return classes


@pytest.fixture
def inspect(cli, toy):
    """Inspect p.csv on the toy benchmark with these changes to its record. Return the output and the page."""

    def run(*options, **changes):
        store.save(replace(toy, record=replace(toy.record, **changes)), None)
        printed = cli("inspect", "p.csv", "--benchmark", "toy", "--out", "out", *options)
        return printed, Path("out/inspection.html").read_text("utf-8")

    return run


def test_the_gallery_has_each_cells_surest_mistakes(inspect, toy):
    test = toy.split("test")
    rows = test.metadata().assign(right=smiling_model(test) == test.targets)
    rows["accuracy"] = rows.groupby("cell")["right"].transform("mean")
    printed, page = inspect()
    surest = rows[~rows["right"]][::-1].groupby("cell").head(6).sort_values(["accuracy", "target", "cell"])
    assert re.findall(r'alt="(\d+\.jpg)"', page) == surest["image_id"].tolist()
    assert printed.splitlines()[2].startswith("  smiling -> high cheekbones: +6")
    assert "own machine" not in page


@pytest.mark.parametrize(
    ("images", "reason"), [(None, "labels only"), (ImageSource("moved.zip"), "is no longer in")]
)
def test_without_probabilities_or_images_it_says_so_and_lists_mistakes(inspect, toy, images, reason):
    smiling_model(toy.split("test"), probabilities=False)
    _, page = inspect(images=images)
    assert reason in page
    assert "drawn at random" in page
    assert (page.count("<figure>"), page.count("<img")) == (48, 0)


def test_celebas_images_stay_local_unless_the_gallery_is_left_out(inspect, toy):
    smiling_model(toy.split("test"))
    printed, page = inspect(provenance=Provenance(is_celeba=True))
    assert "keep it on this machine" in printed
    assert "Keep this page on your own machine" in page
    printed, page = inspect("--no-gallery", provenance=Provenance(is_celeba=True))
    assert not re.search(r"machine|\.jpg|<img", printed + page)


def test_json_has_every_attribute_and_needs_no_torch(toy, toy_root):
    smiling_model(toy.split("test"))
    command = [sys.executable, "-X", "importtime", "-m", "multiceleba", "inspect", "p.csv", "--json"]
    result = subprocess.run(
        [*command, "--benchmark", "toy", "--root", toy_root], capture_output=True, text=True, check=True
    )
    assert "torch" not in {line.split()[-1] for line in result.stderr.splitlines()}
    output = json.loads(result.stdout)
    assert set(output["reliance"]) == {attribute.name for attribute in toy.record.attributes}
    assert [name for name, r in output["reliance"].items() if not r["low"] <= 0 <= r["high"]] == ["smiling"]
    assert output["reliance"]["smiling"]["value"] == pytest.approx(100 * 2 / 3, abs=5)
    assert Path(output["page"]) == Path("inspections/p-csv/inspection.html")


@pytest.mark.parametrize("biases", [["site"], []], ids=["thousands of cells", "no labels"])
def test_the_page_is_bounded(cli, biases):
    rng = np.random.default_rng(0)
    targets, site = rng.integers([[100], [40]], size=(2, 6000))
    split = split_of(targets, dict.fromkeys(biases, site), biases)
    store.save(split.benchmark, None)
    classes = np.where((targets == 7) | (rng.random(6000) < 0.3), rng.integers(100, size=6000), targets)
    pd.DataFrame({"image_id": split.ids, "prediction": classes}).to_csv("p.csv", index=False)
    printed = cli("inspect", "p.csv", "--benchmark", "made-up", "--out", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert f"all {np.count_nonzero(split.cell_sizes):,} cells" in page
    assert "Lowest cell: y=7" in printed
    assert (page.count('class="cell"'), len(page) < 60_000) == (16, True)


@pytest.mark.integration
def test_the_page_in_a_browser(inspect, toy):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("no Chromium on PATH")
    smiling_model(toy.split("test"))
    attributes = tuple(replace(a, values=(a.values[0], HOSTILE)) for a in toy.record.attributes)
    target = replace(toy.record.target, values=("low", HOSTILE))
    printed, _ = inspect(attributes=attributes, target=target)
    assert "\x1b" not in printed
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("out/inspection.html").absolute().as_uri())
        assert "<img src=x" in page.locator(".verdict").inner_text()
        assert (page.evaluate("window.hacked"), len(requests)) == (None, 1)
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [160] * 48
        for width in (360, 1200):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            first = page.locator(".reliance").first
            dot, zero = (first.locator(part).bounding_box()["x"] for part in ("circle", ".zero"))
            assert dot - zero > 80
        assert page.locator(".reliance:visible").count() == 6
        page.locator("summary").click()
        assert page.locator(".reliance:visible").count() == 39


@pytest.mark.parametrize("entry", ["logit-adjustment-quick", "moo"])
def test_the_two_bias_winners_lean_on_smiling_first(cli, sample_root, entry):
    reliance = json.loads(cli("inspect", entry, "--root", sample_root, "--json", "--no-gallery"))["reliance"]
    assert next(iter(reliance)) == "smiling"
    assert reliance["smiling"]["low"] > 35
