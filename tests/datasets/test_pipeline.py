"""What the one pipeline offers, it offers for every data set."""

import shutil
from pathlib import Path

import pytest

from multiceleba.benchmark import store
from multiceleba.datasets import published
from tests import miniatures


@pytest.mark.parametrize("form", ["zip", "gztar"])
@pytest.mark.parametrize("wrapper", [".", "photos"])
def test_a_tables_images_may_be_in_an_archive(rows, own, form, wrapper):
    unpacked, first = own(rows), Path(rows["path"][0]).read_bytes()
    Path("packed", wrapper).mkdir(parents=True)
    for path in rows["path"]:
        shutil.move(path, Path("packed", wrapper))
    packed = own(rows, "--source", shutil.make_archive("copy", form, "packed"))
    assert (packed.record.fingerprint, packed.split("train").images.encoded(0)) == (
        unpacked.record.fingerprint,
        first,
    )


def test_a_list_of_ids_cuts_down_a_table(rows, own):
    Path("ids.txt").write_text("\n".join(rows["path"][::2]))
    built = own(rows, "--ids", "ids.txt")
    assert (built.record.title, built.split("val").ids) == ("t (partial)", rows["path"][40:80:2].tolist())


def test_a_list_of_ids_with_spaces_cuts_down_a_published_data_set(cli):
    miniatures.bar(Path())
    kept = sorted(path.relative_to("BAR").as_posix() for path in Path("BAR").glob("*/*_[013].jpg"))
    Path("ids.txt").write_text("\n".join(kept[::-1]))
    cli("build", "--benchmark", "bar", "--source", ".", "--ids", "ids.txt")
    table = store.load("bar").table
    assert table["image_id"][table["available"]].tolist() == kept


def test_a_held_out_split_has_every_cell_and_shares_no_person_or_image(rows, own):
    rows = rows.replace({"val": "train"}).assign(person=rows.index // 2)
    for copied, copy in zip(rows["path"][:40:4], rows["path"][41:80:4], strict=True):
        shutil.copyfile(copied, copy)
    built = own(rows)
    train, val = built.split("train"), built.split("val")
    assert (len(train) + len(val), val.cell_sizes.all(), len(val) < 25) == (80, True, True)
    assert not set(train.people) & set(val.people)
    assert not {Path(path).read_bytes() for path in train.ids} & {Path(path).read_bytes() for path in val.ids}
    assert own(rows[::-1]).record.fingerprint == built.record.fingerprint


@pytest.mark.parametrize("name", published.summaries())
def test_a_data_sets_backbone_is_what_its_paper_preset_trains(name):
    data_set = published.find(name)
    paper = {"model": "resnet18", "pretrained": True} | data_set.presets.get("paper", {})
    assert data_set.backbone == (paper["model"], "ImageNet" if paper["pretrained"] else "none")
