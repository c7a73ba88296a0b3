"""A value is read exactly, or refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from multiceleba import MultiCelebA, UserError
from multiceleba.predictions.matching import match_predictions
from multiceleba.predictions.writing import predictions_csv

PAIRS = [
    ("1.1", "1.10"), ("01", "1"), ("1", "1,000"), ("1000", "1e3"), ("A+", "A-"), ("<5", ">5"), ("1-2", "12"),
    ("9007199254740992", "9007199254740993"), ("1234567", "1234568"), ("-1", "1"), ("0.1", "0.5"),
    ("Cat", "Dog"),
]  # fmt: skip


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_two_values_stay_two_in_tables_and_predictions(rows, own, pair):
    spelt = rows.assign(target=np.array(pair)[rows["target"]], a=np.array(pair)[rows["a"]])
    test = own(spelt, "--labels-only").split("test")
    tested = rows[rows["split"] == "test"]
    assert [value.removeprefix("target=") for value in test.grouping.target.values] == list(pair)
    assert test.targets.tolist() == tested["target"].tolist()
    assert test.bias_values[:, 0].tolist() == tested["a"].tolist()
    spelt.loc[tested.index, ["path", "a"]].rename(columns={"a": "prediction"}).to_csv("names.csv")
    Path("ours.csv").write_bytes(predictions_csv(test, tested["a"].to_numpy()))
    for file in ("names.csv", "ours.csv"):
        assert match_predictions(file, test).tolist() == tested["a"].tolist()


@pytest.mark.parametrize(
    "pair",
    [("250", "250.0"), ("A", "a"), ("AM7", "Am7"), ("AaBb", "aabb"), ("CMaj7", "Cmaj7"), ("Lyon", "Lyon.")],
)
def test_what_could_be_one_value_or_two_is_refused(rows, own, pair):
    with pytest.raises(SystemExit, match=f"both '{pair[0]}' and '{pair[1]}'"):
        own(rows.assign(target=np.array([*pair, "other"])[rows.index % 3]))


def test_a_clash_is_named_even_if_there_is_no_other_value(rows, own):
    with pytest.raises(SystemExit, match="both 'AaBb' and 'AABB'"):
        own(rows.assign(target=np.array(["AaBb", "aabb", "AABB"])[rows.index % 3]))


@pytest.mark.parametrize("word", ["land bird", "land_bird", "grade 1", "class1", "bird's nest", "été"])
def test_plain_spellings_of_a_word_are_one_value(rows, own, word):
    spellings = np.array([word, word.upper(), word.title(), word.capitalize()])[rows.index % 4]
    built = own(rows.assign(target=np.where(rows["target"], "über", spellings)), "--labels-only")
    assert built.table["target"].tolist() == rows["target"].tolist()


def test_a_word_keeps_its_most_common_spelling(rows, own):
    words = np.where(rows["target"], "Dog", np.where(rows.index % 9, "Cat", "CAT"))
    assert own(rows.assign(target=words)).record.target.values == ("Cat", "Dog")


@pytest.mark.parametrize(
    ("classes", "given"),
    [
        *((("0", "1"), text) for text in ("(1)", "[1", "1)", "array1", "1,000", "<1", "1%", "~1", "1*")),
        (("A+", "B+"), "A-"),
        (("high", "low"), "-high"),
        (("1.1", "1.10"), 1.1),
        (("1.1", "1.10"), "1.100"),
    ],
)
def test_nothing_is_stripped_from_a_prediction(rows, own, classes, given):
    own(rows.assign(target=np.array(classes)[rows["target"]]), "--labels-only")
    test = MultiCelebA(split="test", benchmark="t")
    with pytest.raises(UserError, match="unknown class value"):
        test.evaluate(pd.Series(given, index=test.metadata["image_id"]))


def test_a_score_column_keeps_its_decimal_point(rows, own):
    test = own(rows.assign(target=np.array(["0.1", "1.5"])[rows["target"]]), "--labels-only").split("test")
    given = {"image_id": test.ids, "prob_0.1": 0.9 - 0.8 * test.targets}
    assert match_predictions(given, test).tolist() == test.targets.tolist()


def test_control_codes_in_a_table_do_not_reach_the_terminal(rows, own, capsys):
    rows.loc[0, "path"] = "\x1b[31m\x9b.png"
    with pytest.raises(SystemExit, match=r"\\x1b\[31m\\x9b"):
        own(rows)
    own(rows.assign(person=["\x1b[2J", *range(118), "\x1b[2J"]), "--labels-only", "--overlap", "drop")
    assert "\x1b" not in "".join(capsys.readouterr())
