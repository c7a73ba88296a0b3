import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from multiceleba.predictions.matching import match_predictions
from multiceleba.predictions.writing import predictions_csv
from reference_training import train

SHAPES, COLOURS = ["circle", "square", "star"], ["red", "green", "blue"]


@pytest.fixture
def table(tmp_path):
    """Three classes, a three-valued bias and a binary one, and images of many sizes and modes."""
    rng = np.random.default_rng(0)
    rows = []
    for number in range(360):
        split, shape = ["train", "val", "test"][number // 120], number % 3
        colour = shape if rng.random() < (0.8 if split == "train" else 0.5) else (shape + 1 + number % 2) % 3
        path = f"images/{SHAPES[shape]}/{number // 3}.png"
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (12 + number % 7, 16), COLOURS[colour])
        image.putpixel((0, 0), (51 * (number % 6), 51 * (number // 6 % 6), 51 * (number // 36 % 6)))
        image.putpixel((1, 0), (255 * (number // 216),) * 3)
        image.convert("RGBA" if number % 2 else "P").save(tmp_path / path)
        rows.append((path, split, SHAPES[shape], COLOURS[colour], number // 3 % 2, f"note {number}"))
    return pd.DataFrame(rows, columns=["path", "split", "label", "colour", "blurred", "note"])


def fingerprint(cli, text, *options):
    Path("shapes.csv").write_bytes(text.encode())
    cli("build", "--table", "shapes.csv", "--biases", "colour,blurred", *options)
    return store.load("shapes").record.fingerprint


def test_it_loads_trains_and_scores(table, cli):
    fingerprint(cli, table.to_csv(index=False))
    test = MultiCelebA(benchmark="shapes", split="test", biases="colour")
    assert (test.classes, test.groups, test[0][0].mode) == (SHAPES, ["G", "C"], "RGB")
    assert next(iter(test.loader(5, size=20)))[0].shape == (5, 3, 20, 20)

    by_colour = table[table["split"] == "test"].assign(
        prediction=lambda t: t["colour"].map(dict(zip(COLOURS, SHAPES, strict=True)))
    )
    report = test.evaluate(by_colour)
    assert (report["G"], report["C"], report.resampled) == (100, 0, "images")

    run = train("moo", "quick", benchmark="shapes", model="mlp", resolution=8, steps=5)
    scored = json.loads(
        cli("evaluate", f"{run.folder}/predictions-test.csv", "--benchmark", "shapes", "--json")
    )
    assert scored["metrics"]["unbiased"]["value"] == run.test["unbiased"]


def test_as_people_save_it(table, cli, tmp_path):
    clean = fingerprint(cli, table.to_csv(index=False))
    shouted = table.assign(
        split=table["split"].replace("val", "Validation"),
        label=table["label"].where(table.index < 9, table["label"].str.upper()),
    )
    for text in [
        table.to_csv(sep=";", lineterminator="\r\n"),
        "\ufeffMy shapes\n\n"
        + table.sample(frac=1, random_state=0).to_csv(sep="\t", index=False)
        + "\t\t\t\n",
        '"My shapes\n2024",,,\n' + table.to_csv(index=False),
        table.assign(image_id=table.index).to_csv(index=False).replace("path", "file", 1),
        shouted.rename(columns={"path": "Image Path", "label": "LABEL"}).to_csv(index=False),
        table.assign(path=table["path"].str.replace("/", "\\"), blurred=table["blurred"] * 1.0).to_csv(
            index=False
        ),
    ]:
        assert fingerprint(cli, text) == clean
    absolute = table.assign(path=[str(tmp_path / path) for path in table["path"]])
    fingerprint(cli, absolute.to_csv(index=False), "--replace")  # Its ids start from the common folder.
    assert MultiCelebA(benchmark="shapes")[0][0].height == 16


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.assign(label="NA"), "label is empty in every row"),
        (lambda t: t.assign(colour="?"), "colour has 0 known values"),
        (lambda t: t.assign(y=t["label"]), "Choose one with --target"),
        (
            lambda t: t.replace({"val": "held"}),
            "120 rows whose split is not train, val or test, such as 'held'",
        ),
        (lambda t: t[t["split"] != "train"], "no train rows"),
        (lambda t: pd.concat([t, t.head(1)]), "repeats 1 image"),
        (lambda t: pd.concat([t, t.head(1).assign(split="test")]), "1 image is in several splits"),
        (
            lambda t: t.replace({"val": "holdout", "test": "holdout"}).rename(columns={"split": "set"}),
            "'holdout'",
        ),
        (lambda t: t.replace({"images/star/0.png": "gone.png"}), "lacks 1 of the 360 images"),
        (lambda t: t.rename(columns={"colour": "color"}), "Did you mean color"),
        (lambda t: t.assign(subject="shapes"), "subject has 1 value in the test split"),
    ],
)
def test_a_flawed_table_is_refused_with_its_cause(table, cli_error, spoil, message):
    spoil(table).to_csv("shapes.csv", index=False)
    assert message in cli_error("build", "--table", "shapes.csv", "--biases", "colour")


def test_classes_that_are_numbers_keep_their_meaning(table, cli):
    table["label"] = table["label"].map({"circle": 1, "square": 2, "star": 3})
    fingerprint(cli, table.to_csv(index=False))
    test, truth = MultiCelebA(benchmark="shapes", split="test"), table[table["split"] == "test"]
    assert test.evaluate(truth.rename(columns={"label": "prediction"}))["worst"] == 100
    assert test.evaluate(test.metadata["target"].to_numpy())["worst"] == 100


def test_numbers_among_named_classes_are_names(table, cli):
    table["label"] = table["label"].map({"circle": "1", "square": "2", "star": "3+"})
    fingerprint(cli, table.to_csv(index=False))
    test, truth = MultiCelebA(benchmark="shapes", split="test"), table[table["split"] == "test"]
    assert test.evaluate(truth.rename(columns={"label": "prediction"}))["worst"] == 100
    assert test.evaluate(test.metadata["target"].to_numpy())["worst"] == 100


def test_our_own_files_are_read_back_even_if_positions_look_like_classes(table, cli):
    table["label"] = table["label"].map({"circle": 1, "square": 2, "star": 3})
    fingerprint(cli, table.to_csv(index=False))
    test = store.load("shapes").split("test")
    Path("p.csv").write_bytes(predictions_csv(test, np.ones(len(test), dtype=int)))
    assert set(match_predictions("p.csv", test)) == {1}


def test_a_row_of_ys_is_no_header_and_each_target_has_its_own_name(table, cli):
    yes = np.where(table.index // 6 % 2, "N", "Y")
    table.drop(columns="label").assign(a=yes, b=yes, c=yes, d=yes, e=yes).to_csv("shapes.csv", index=False)
    for target in "ab":
        cli("build", "--table", "shapes.csv", "--target", target, "--biases", "blurred")
    assert store.built_names(None) == ["shapes-a", "shapes-b"]


def test_accents_in_either_encoding_are_one_class_and_print_on_any_terminal(table, cli):
    table["label"] = table["label"].mask(
        table["label"] == "star", np.where(table.index % 2, "\xe9", "e\u0301")
    )
    fingerprint(cli, table.to_csv(index=False))
    table[table["split"] == "test"].rename(columns={"label": "prediction"}).to_csv("p.csv")
    command = [sys.executable, "-m", "multiceleba", "evaluate", "p.csv", "--benchmark", "shapes"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, text=True)
    assert "\\xe9" in printed
    assert re.search(r"worst +100\.0", printed)


def test_true_and_false_mean_nothing_for_named_classes(table, cli):
    fingerprint(cli, table[table["label"] != "star"].to_csv(index=False))
    test = MultiCelebA(benchmark="shapes", split="test")
    with pytest.raises(UserError, match="unknown class"):
        test.evaluate((test.metadata["target"] == 0).astype(str))


def test_a_stated_guiding_value_is_the_tables_own_number(table, cli):
    two = table[table["label"] != "star"].assign(
        blurred=lambda t: t["blurred"] + 1, sex=lambda t: t["blurred"].map({1: "m", 2: "M"})
    )
    two.to_csv("shapes.csv", index=False)
    cli("build", "--table", "shapes.csv", "--biases", "blurred=1")
    assert store.load("shapes").grouping().meaning(1) == "square, blurred=1"


def test_a_name_that_fits_another_split_too_is_refused(table, cli):
    renamed = table.assign(
        path=[f"{split}/{number % 120}.png" for number, split in enumerate(table["split"])]
    )
    renamed.to_csv("shapes.csv", index=False)
    cli("build", "--table", "shapes.csv", "--biases", "colour", "--labels-only")
    with pytest.raises(UserError, match="120 ids that fit several images"):
        MultiCelebA(benchmark="shapes", split="test").evaluate({f"{number}.png": 0 for number in range(120)})


def test_another_table_of_the_same_name_replaces_nothing(table, cli, cli_error):
    fingerprint(cli, table.to_csv(index=False))
    table.to_csv("images/shapes.csv")
    assert "Give this one a --name" in cli_error(
        "build", "--table", "images/shapes.csv", "--biases", "colour"
    )
