import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from multiceleba.benchmark import store
from multiceleba.shortcuts.cues import Preference
from multiceleba.shortcuts.screen import screen


def test_the_screen_gives_the_known_verdicts(official_root):
    results = {
        result.original_name: result for result in screen(store.load(root=official_root).split("train"))
    }
    accepted = {"Attractive", "Male", "Mouth_Slightly_Open", "Smiling", "Young"}
    emptying = {"Heavy_Makeup", "Wearing_Lipstick"}
    assert len(results) == 39
    assert {name for name, result in results.items() if result.majorities_differ} == accepted | emptying
    assert {name for name, result in results.items() if not result.rejection} == accepted
    assert {results[name].rejection for name in emptying} == {"leaves a test cell empty"}
    assert results["Young"].guiding_share == pytest.approx([95.3, 95.3], abs=0.05)
    assert results["Mouth_Slightly_Open"].smallest_cell == {"train": 14, "val": 198, "test": 182}


def test_the_opposite_of_a_chosen_bias_is_redundant(toy):
    twinned = replace(toy, table=toy.table.assign(**{"label:Bald": 1 - toy.table["label:Male"]}))
    assert [result.rejection for result in screen(twinned.split("train")) if result.name == "Bald"] == [
        "repeats gender"
    ]


def test_a_network_that_follows_one_cue_scores_100_on_it_and_50_on_the_rest(toy):
    val = toy.split("val")
    preference = Preference.from_predictions({1: val.targets, 2: 1 - val.bias_values[:, 0]}, val)
    assert preference.curves[1] == {"target": 100, "gender": 50, "age": 50}
    assert preference.final == {"target": 50, "gender": 100, "age": 50}
    assert np.array([preference.leads[name].value for name in ("gender", "age")]).tolist() == [50, 0]


def test_the_probe_finds_a_planted_shortcut_and_clears_an_invisible_one(toy_copy, cli):
    """Blurry goes with the target as strongly as age does, but is not drawn."""
    built = cli(
        "build", "--source", toy_copy, "--name", "planted", "--biases", "age,Blurry", "--guiding", "0.9"
    )
    assert "Blurry qualifies" in built
    assert "multiceleba analyze --benchmark planted" in built
    options = ("--benchmark", "planted", "--model", "mlp", "--resolution", "24", "--out", "found")
    analysis = json.loads(cli("analyze", *options, "--json"))
    verdicts = {attribute["name"]: attribute["verdict"] for attribute in analysis["attributes"]}
    assert analysis["cues"]["age"] > analysis["cues"]["target"] + 20
    assert (verdicts["age"][:8], verdicts["Blurry"][:7], verdicts["Bald"][:8]) == (
        "SHORTCUT",
        "cleared",
        "rejected",
    )
    assert json.loads(Path("found/analysis.json").read_text()) == analysis
    assert "planted (synthetic)" in Path("found/attributes.txt").read_text()
    assert Path("found/cues.png").read_bytes().startswith(b"\x89PNG")


def test_labels_alone_allow_the_screen_but_not_the_probe(toy_copy, cli, cli_error):
    cli("build", "--source", toy_copy, "--name", "labels", "--labels-only")
    assert "qualifies; not probed" in cli("analyze", "--benchmark", "labels", "--no-probe")
    assert "--labels-only" in cli_error("analyze", "--benchmark", "labels", "--model", "mlp")
