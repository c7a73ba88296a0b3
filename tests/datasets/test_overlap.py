"""One person or one image in two splits of a user's table."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from multiceleba import MultiCelebA

TRAIN, VAL, TEST = 0, 40, 80  # each split's first row


def with_other_tags(old, new):
    with Image.open(old) as image:
        image.save(new, compress_level=1)


COPIES = {
    "copy.png": shutil.copyfile,
    "link.png": lambda old, new: Path(new).symlink_to(old),
    "hard.png": lambda old, new: Path(new).hardlink_to(old),
    "resaved.png": with_other_tags,
    "converted.bmp": with_other_tags,
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("options", [[], ["--labels-only"]])
def test_the_same_image_under_any_name(rows, own, name, options):
    original = rows["path"][TRAIN]
    COPIES[name](original, name)
    rows.loc[TEST, "path"] = name
    with pytest.raises(
        SystemExit, match=f"1 image is in several splits, such as {original} in train and {name} in test"
    ):
        own(rows, *options)
    built = own(rows, "--overlap", "drop", *options)
    assert set(rows["path"]) - set(built.table["image_id"]) == {original}
    assert built.record.title == "t"


@pytest.mark.parametrize("change", ["comment", "trailing byte", "other coding", "PNG"])
def test_a_jpeg_in_other_bytes_is_the_same_image(rows, own, change):
    sources = rows["path"].copy()
    for path in sources:
        with Image.open(path) as image:
            image.save(f"{path}.jpg")
    rows["path"] += ".jpg"
    own(rows)
    original, twin = Path(rows["path"][VAL]), Path(rows["path"][TEST])
    data = original.read_bytes()
    if change == "comment":
        twin.write_bytes(data[:2] + b"\xff\xfe\x00\x06note" + data[2:])
    elif change == "trailing byte":
        twin.write_bytes(data + b"\n")
    else:
        with Image.open(original if change == "PNG" else sources[VAL]) as image:
            image.save(twin, "PNG" if change == "PNG" else "JPEG", optimize=True)
    assert twin.read_bytes() != data
    with pytest.raises(SystemExit, match="1 image is in several splits"):
        own(rows)


@pytest.mark.integration
def test_processes_find_the_same_copies(rows, own, monkeypatch):
    monkeypatch.setattr("multiceleba.sources.duplicates._MOST_FOR_THREADS", 0)
    monkeypatch.setattr("multiceleba.sources.duplicates._FEWEST_PER_TASK", 7)
    with_other_tags(rows["path"][TRAIN], rows["path"][TEST])
    kept = own(rows, "--overlap", "drop").table["image_id"]
    assert kept.tolist() == rows["path"].drop(TRAIN).tolist()


def test_copies_within_a_split_are_no_leak(rows, own):
    shutil.copyfile(rows["path"][TRAIN], rows["path"][TRAIN + 1])
    assert len(own(rows).table) == 120


@pytest.mark.parametrize(("earlier", "later"), [(TRAIN, VAL), (TRAIN, TEST), (VAL, TEST)])
@pytest.mark.parametrize("spellings", [("ann", "Ann "), ("7000", "7000.0"), ("00700", "700")])
def test_a_person_leaves_the_earlier_split_whole(rows, own, earlier, later, spellings):
    rows["Patient ID"] = rows.index.astype(str)
    rows.loc[[earlier, earlier + 7], "Patient ID"], rows.loc[later, "Patient ID"] = spellings
    with pytest.raises(
        SystemExit, match=f"1 person is in several splits, such as '{spellings[0]}'.*remove 2 rows"
    ):
        own(rows)
    assert (
        own(rows, "--overlap", "drop").table["image_id"].tolist()
        == rows["path"].drop([earlier, earlier + 7]).tolist()
    )


@pytest.mark.parametrize("column", ["patient_id", "patient_no", "identity_id", "Subject Number", "donor"])
def test_every_column_of_people_counts(rows, own, column):
    rows["subject"] = rows.index + 2**60  # As floats, these would be one.
    rows[column] = rows.index // 2
    options = ["--labels-only", *(["--person", "Donor"] if column == "donor" else [])]
    assert own(rows, *options).table["person"].nunique() == 60
    rows.loc[TEST, column] = 0
    with pytest.raises(SystemExit, match=r"1 person is in several splits, such as '0'.*remove 2 rows"):
        own(rows, *options)


def test_a_misspelt_person_column_is_refused(rows, own):
    with pytest.raises(SystemExit, match="donr"):
        own(rows.assign(donor=rows.index), "--person", "donr")


def test_people_may_be_the_classes(rows, own):
    assert (
        "person" not in own(rows.rename(columns={"target": "user"}), "--target", "user", "--name", "t").table
    )


@pytest.mark.parametrize("left_out", [TRAIN, TEST])
def test_only_the_listed_rows_can_leak(rows, own, left_out):
    shutil.copyfile(rows["path"][TRAIN], rows["path"][TEST])
    Path("ids.txt").write_text("\n".join(rows["path"].drop(VAL)))
    with pytest.raises(SystemExit, match="1 image is in several splits"):
        own(rows, "--ids", "ids.txt")
    assert own(rows, "--ids", "ids.txt", "--overlap", "drop").table["available"].sum() == 118
    Path("ids.txt").write_text("\n".join(rows["path"].drop(left_out)))
    built = own(rows, "--ids", "ids.txt", "--replace")
    assert (built.table["available"].sum(), built.record.overlapping) == (119, False)


def test_keeping_marks_every_report(rows, own, cli):
    rows = pd.concat([rows, rows.head(1).assign(split="test")])
    assert len(own(rows, "--overlap", "keep").table) == 121
    test = MultiCelebA(split="test", benchmark="t")
    Path("p.csv").write_text("0\n" * len(test))
    reports = [cli("evaluate", "p.csv", "--benchmark", "t", *form) for form in ([], ["--json"])]
    reports += [cli("list"), cli("leaderboard", "show", "--benchmark", "t"), str(test.evaluate("p.csv"))]
    assert all("SPLITS OVERLAP" in report for report in reports)


def test_published_splits_stay_as_published(cli_error):
    assert "does not apply to bar" in cli_error(
        "build", "--benchmark", "bar", "--source", ".", "--overlap", "drop"
    )
