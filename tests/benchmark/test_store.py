import os
from dataclasses import replace

import pytest

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store


def test_building_is_repeatable_to_the_byte(tiny_copy, cli, tmp_path):
    for root in ("a", "b"):
        cli("build", "--source", tiny_copy, "--name", "tiny", "--guiding", "0.6", "--root", root)
    assert store.path_of("tiny", "a").read_bytes() == store.path_of("tiny", "b").read_bytes()


def test_a_failed_save_leaves_the_earlier_build(toy, monkeypatch):
    path = store.save(toy, None)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        store.save(replace(toy, table=toy.table.head(5)), None)
    assert list(path.parent.iterdir()) == [path]
    assert store.load("toy").table.equals(toy.table)


def test_a_newer_format_asks_for_an_upgrade(toy):
    store.save(replace(toy, record=replace(toy.record, format_version=99)), None)
    with pytest.raises(UserError, match=r"format version 99.*Upgrade"):
        store.load("toy")


def test_a_damaged_file_is_named_and_does_not_hide_the_others(toy, cli):
    path = store.save(toy, None)
    path.with_name("broken.parquet").write_bytes(path.read_bytes()[:999])
    with pytest.raises(UserError, match=r"broken.parquet is damaged"):
        store.load("broken")
    assert "toy (synthetic)" in cli("list")


def test_a_missing_benchmark_says_what_is_built_and_how_to_build(toy_root):
    with pytest.raises(UserError, match=r"Built there: toy.*multiceleba build"):
        MultiCelebA(toy_root)
