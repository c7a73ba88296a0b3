import shutil
from pathlib import Path

from multiceleba import UserError
from multiceleba.benchmark import store

VERSION_1 = Path(__file__).parents[1] / "formats" / "v1"


def flips(path, every):
    """Flip one bit after another, and yield what then loads."""
    whole = path.read_bytes()
    for place in range(0, len(whole), every):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            yield store.load(path.stem, path.parents[1])
        except UserError:
            continue


def test_no_flipped_bit_is_read_as_valid():
    path = store.save(store.load("zip", VERSION_1), "root")
    assert len(store.load("zip", "root").table) == 48
    assert list(flips(path, every=3)) == []


def test_in_version_1_no_flipped_bit_changes_a_label():
    shutil.copytree(VERSION_1 / "benchmarks", "root/benchmarks")
    labels = ["image_id", "split", "target", "label:tint"]
    truth = store.load("zip", "root").table[labels].to_dict()
    for read in flips(Path("root/benchmarks/zip.parquet"), every=11):
        assert read.table[labels].to_dict() == truth
