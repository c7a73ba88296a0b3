"""The same data gives the same benchmark, in whatever form it comes."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from multiceleba import UserError, make_benchmark
from multiceleba.benchmark import store


def built(table=None, **options):
    return store.load(make_benchmark(table, name="t", replace=True, **options))


def shown(benchmark, split):
    """Each item's class and bytes."""
    part = benchmark.split(split)
    return [(part.grouping.target.values[y], part.images.encoded(row)) for row, y in enumerate(part.targets)]


def test_every_form_of_a_table_is_read_alike(rows):
    rows["a"] = np.array(["Zürich", "Besançon \N{EN DASH} œ", None])[rows["a"].mask(rows.index % 7 == 0, 2)]
    rows["b"] = rows["b"].mask(rows.index % 9 == 0)
    for encoding in ("utf-8", "utf-16", "cp1252"):
        rows.to_csv(f"{encoding}.csv", index=False, encoding=encoding)
    rows.set_index("path").to_parquet("t.parquet")
    rows.to_feather("t.feather")
    parts = {name: part.drop(columns="split") for name, part in rows.groupby("split", sort=False)}
    Path("tables").mkdir()
    with pd.ExcelWriter("one.xlsx") as one, pd.ExcelWriter("three.xlsx") as three:
        pd.DataFrame({"About": ["Our scans", "2024"]}).to_excel(one, sheet_name="notes")
        merged = rows.set_index(["split", "path"])  # Each split's name is one tall cell.
        merged.to_excel(one, sheet_name="data", startrow=2, startcol=1)
        for name, part in parts.items():
            part.to_excel(three, sheet_name=name, index=False)
            part.to_csv(f"tables/{name}.csv", index=False)
    clean = built("utf-8.csv", biases="a,b").record
    assert clean.attributes[0].values == ("Besançon \N{EN DASH} œ", "Zürich")
    files = ["utf-16.csv", "cp1252.csv", "t.parquet", "t.feather", "one.xlsx", "three.xlsx", "tables"]
    odd = rows.assign(path=rows["path"].map(Path), a=rows["a"].astype("category"), boxes=[[1, 2]] * 120)
    for table in [*files, rows, rows.set_index("path"), odd, parts]:
        record = built(table, biases=["a", "b"], source=".", labels_only=True).record
        assert (record.fingerprint, record.attributes) == (clean.fingerprint, clean.attributes)


def test_what_is_no_one_table_is_refused(rows):
    with pd.ExcelWriter("t.xlsx") as book:
        for name in ("old", "new"):
            rows.drop(columns="split").to_excel(book, sheet_name=name)
    Path("cut.xlsx").write_bytes(Path("t.xlsx").read_bytes()[:500])
    for name in ("a", "b"):
        Path("two", name).mkdir(parents=True)
        rows.to_parquet(f"two/{name}/train-0.parquet")
    for table, message in [
        ("t.xlsx", "has the parts old, new"),
        ("cut.xlsx", "cannot be read as a spreadsheet"),
        ("two", "several tables"),
        (rows[:0], "no rows"),
        ([1], "not list"),
    ]:
        with pytest.raises(UserError, match=message):
            built(table)


@pytest.mark.parametrize("layout", ["{split}/{y}/{a}", "all/{y}/{split}_set/{a}", "{y}/{a}"])
def test_a_folder_for_each_class(rows, cli, layout):
    rows["y"] = np.array(["Train", "bus"])[rows["target"]]
    for row in rows.to_dict("records"):
        (folder := Path("pics", layout.format(**row))).mkdir(parents=True, exist_ok=True)
        (folder / row["path"]).write_bytes(Path(row["path"]).read_bytes())
    shutil.make_archive("pics", "zip", ".", "pics")
    cli("build", "--folder", "pics.zip" if "all" in layout else "pics", "--biases", "place")
    benchmark = store.load("pics")
    assert benchmark.record.target.values == ("Train", "bus")
    test = benchmark.split("test")
    truth = rows.set_index("path").loc[[Path(name).name for name in test.ids]]
    assert shown(benchmark, "test") == [(y, Path(path).read_bytes()) for path, y in truth["y"].items()]
    assert test.bias_values[:, 0].tolist() == truth["a"].tolist()
    assert truth["split"].tolist() == ["test"] * 40 if "split" in layout else len(test) == 24


def test_a_folder_beside_the_splits_is_no_class(rows):
    for name, path in zip(["train/a", "train/b", "test/a", "extra/a"], rows["path"], strict=False):
        Path("pics", name).mkdir(parents=True)
        Path(path).rename(Path("pics", name, path))
    with pytest.raises(UserError, match="extra, which is none"):
        built(folder="pics")


@pytest.mark.integration
def test_hugging_face_data_sets_keep_their_images_order_and_class_numbers(rows):
    import datasets

    names = ["sick", "healthy"]
    kinds = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=names),
        "a": datasets.Value("bool"),
    }
    parts, expected = {}, {}
    for split, part in rows[rows["split"] != "val"].groupby("split"):
        contents = [Path(path).read_bytes() for path in part["path"]]
        columns = {
            "image": [{"bytes": data} for data in contents],
            "label": part["target"],
            "a": part["a"] > 0,
        }
        parts[split] = datasets.Dataset.from_dict(columns, datasets.Features(kinds)).select(range(39, -1, -1))
        expected[split] = [(names[y], data) for y, data in zip(part["target"], contents, strict=True)][::-1]
        Path("hub/data").mkdir(parents=True, exist_ok=True)
        parts[split].to_parquet(f"hub/data/{split}-00000-of-00001.parquet")
    datasets.DatasetDict(parts).save_to_disk("saved", num_shards={"train": 2, "test": 3})
    for table in (datasets.DatasetDict(parts), "hub", "saved"):
        benchmark = built(table, biases="a")
        assert benchmark.record.target.values == tuple(names)
        assert shown(benchmark, "test") == expected["test"]
        assert sorted(shown(benchmark, "train") + shown(benchmark, "val")) == sorted(expected["train"])

    linked = datasets.Dataset.from_pandas(rows.assign(path=[str(Path(p).absolute()) for p in rows["path"]]))
    assert built(linked.cast_column("path", datasets.Image())).record.images.path == str(Path.cwd())


@pytest.mark.parametrize("as_cell", [Image.open, lambda path: np.asarray(Image.open(path))])
def test_a_dataframe_holds_images_and_each_stays_with_its_row(rows, as_cell):
    rows["target"] = rows["target"].mask(rows.index % 5 == 1)
    rows["boxes"] = [np.zeros((row % 3, 4)) for row in rows.index]
    with_images = rows.assign(image=[as_cell(path) for path in rows["path"]])
    test = built(with_images, drop_classless=True).split("test")
    expected = rows[rows["split"] == "test"].dropna()
    assert test.targets.tolist() == expected["target"].tolist()
    for row, path in enumerate(expected["path"]):
        assert np.array_equal(test.images[row], Image.open(path))


def test_masks_inside_are_not_taken_for_the_images_beside_them(rows):
    rows["mask"] = [np.full((8, 8), row, np.uint8) for row in rows.index]
    with pytest.raises(UserError, match="could be mask or path"):
        built(rows)
    with pytest.raises(UserError, match="image has a cell that is no image"):
        built(rows.assign(image=[np.zeros((8, 8, 3)) for _ in rows.index]))


def test_a_level_of_folders_names_the_people(rows):
    for row, path in enumerate(rows["path"]):
        (folder := Path("sorted", f"class{row % 2}", f"case{row % 40}")).mkdir(parents=True, exist_ok=True)
        shutil.move(path, folder)
    with pytest.raises(UserError, match="Pass --person 'subfolder'"):
        built(folder="sorted")
    table = built(folder="sorted", person="case").table
    assert table.groupby(table["image_id"].str.split("/").str[1])["split"].nunique().tolist() == [1] * 40
