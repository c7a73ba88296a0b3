"""A build never replaces a benchmark by less, nor changes what its entries are ranked by."""

from pathlib import Path

import numpy as np
import pytest

from multiceleba.benchmark import store
from multiceleba.board.entries import Description, write_entry
from multiceleba.board.folders import entries_in
from multiceleba.board.ranking import rank


def without_one_image(rows):
    Path(rows["path"][0]).unlink()
    return rows


LOSSES = {
    "with images, and this build has none": lambda rows, own: own(rows[1:], "--labels-only"),
    "lacks 1 of its images": lambda rows, own: own(without_one_image(rows), "--partial"),
    "lacks 60 of its images": lambda rows, own: own(rows[::2]),
    "identities": lambda rows, own: own(rows.drop(columns="person")),
    "ranks by the biases a": lambda rows, own: own(rows, biases="b"),
    "gives 120 images another class": lambda rows, own: own(rows.assign(target=1 - rows["target"])),
    "gives 1 image another b": lambda rows, own: own(rows.assign(b=rows["b"].mask(rows.index == 3))),
    "80 images another split": lambda rows, own: own(rows.replace({"val": "test", "test": "val"})),
    "with the attribute b": lambda rows, own: own(rows.drop(columns="b")),
    "other guiding values of a": lambda rows, own: own(rows, biases="a=1"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_less_is_refused_unless_it_is_asked_for(rows, own, loss):
    rows["person"] = rows.index // 2
    own(rows)
    before = store.path_of("t", None).read_bytes()
    with pytest.raises(SystemExit, match=f"{loss}.*--replace"):
        LOSSES[loss](rows.copy(), own)
    assert store.path_of("t", None).read_bytes() == before


def test_labels_that_are_filled_in_or_added_lose_nothing(rows, own):
    own(rows.assign(b=rows["b"].mask(rows.index < 9)))
    more = rows.assign(b=rows["b"].mask(rows.index < 9, -5), c=rows["a"])  # The others get new numbers.
    assert own(more).table["label:b"].tolist() == [0] * 9 + (rows["b"][9:] + 1).tolist()


def test_a_labels_only_build_is_replaced_by_more_rows_but_not_by_fewer(rows, own):
    Path("ids.txt").write_text("\n".join(rows["path"][::2]))
    fewer = ("--labels-only", "--ids", "ids.txt")
    own(rows, *fewer)
    assert len(own(rows, "--labels-only").split("test")) == 40
    with pytest.raises(SystemExit, match=r"lacks 60 of its images.*--replace"):
        own(rows, *fewer)
    assert len(own(rows, *fewer, "--replace").split("test")) == 20


def test_a_labels_only_build_in_another_order_keeps_each_rows_image(rows, own):
    own(rows, "--fit", "stretch")
    test = own(rows[::-1], "--labels-only").split("test")
    assert test.benchmark.record.preprocessing.fit == "stretch"
    assert [test.images.encoded(row) for row in range(40)] == [Path(path).read_bytes() for path in test.ids]


def test_entries_are_not_ranked_by_other_biases_than_they_were_entered_for(rows, own):
    built, rng = own(rows), np.random.default_rng(0)
    files = [Path(f"{seed}.npy") for seed in range(3)]
    for file in files:
        np.save(file, rng.integers(2, size=40))
    described = Description("m", (), "b", "p", 1, "s", "c", built.record.fingerprint, (0, 1, 2))
    for name in ("m", "deep"):
        write_entry(Path("board", name), described, files, built)
    Path("board/deep/entry.json").write_text('{"settings": ' + "[" * 30_000 + "]" * 30_000 + "}")
    board = rank(entries_in(Path("board")), [], built)
    assert (len(board.tracks), list(board.refused)) == (1, ["deep"])
    assert "nested too deeply" in board.refused["deep"]
    assert (
        "entered for the biases a"
        in rank(entries_in(Path("board")), [], own(rows, "--replace", biases="b")).refused["m"]
    )


def test_a_damaged_benchmark_is_built_again(rows, own):
    own(rows)
    store.path_of("t", None).write_bytes(b"PAR1")
    assert len(own(rows).table) == 120
