"""Unknown labels, measurements, and splits that are made."""

import numpy as np
import pandas as pd
import pytest

from multiceleba import MultiCelebA, UserError, make_benchmark
from multiceleba.benchmark import store


@pytest.fixture
def clinic():
    rng = np.random.default_rng(0)
    patient = rng.integers(400, size=1200)
    return pd.DataFrame(
        {
            "file": [f"{n}.png" for n in range(1200)],
            "patient_id": [f"P{n}" for n in patient],
            "label": patient % 2,
            "drain": (patient % 2) ^ (patient % 50 < 2),
            "age": rng.integers(18, 90, size=1200),
        }
    )


def built(table, **options):
    return store.load(make_benchmark(table, name="t", labels_only=True, replace=True, **options))


@pytest.mark.parametrize(
    ("written", "stated", "codes"),
    [
        (["F", "M", None, "NA", "Unknown", "?", "not recorded", " "], {}, [0, 1] + [-1] * 6),
        (["Mild", "None", "Severe"], {"known": "none"}, [0, 1, 2]),
        (["F", "None", "M", "?"], {"unknown": "None"}, [0, -1, 1, -1]),
        (["Drain", "None"], {}, [0, 1]),
        (["Lyon", "\N{FULLWIDTH LATIN CAPITAL LETTER L}yon", "Pau", "#VALUE!"], {}, [0, 0, 1, -1]),
        ([-1, 1], {}, [0, 1]),
        ([-1, 0, 1], {"known": [-1]}, [0, 1, 2]),
        ([-1, 0, 1.0], {"unknown": [-1]}, [-1, 0, 1]),
        ([-1, 1, 2, 6], {}, [-1, 0, 1, 2]),
        ([-9, -1, 5], {"known": [-1, -9]}, [0, 1, 2]),
        ([-2, -1, 5, 9], {}, [0, 1, 2, 3]),
        (["EU", "NA", None, "other"], {"unknown": "Other", "known": "NA"}, [0, 1, -1, -1]),
    ],
)
def test_unknown_labels_are_read_and_reported(clinic, caplog, written, stated, codes):
    table = built(clinic.assign(x=written * (1200 // len(written))), biases="x", **stated).table
    assert table["label:x"].tolist() == codes * (1200 // len(codes))
    lost = codes.count(-1) * 1200 // len(codes)
    assert (f"x is unknown in {lost} rows" in caplog.text) == bool(lost)


@pytest.mark.parametrize(
    "written", [["None", "F", "M"], [-1, 0, 1], [9, 1, 2], [999, *range(40, 99)], [-99, 3, 80]]
)
def test_a_label_that_may_mean_unknown_is_never_guessed_at(clinic, written):
    clinic["x"], mark = written * (1200 // len(written)), written[0]
    with pytest.raises(UserError, match=f"Pass --known x={mark} or --unknown x={mark}"):
        built(clinic, biases="x")
    assert "label:x" not in built(clinic).table  # A later --biases x would count it as a value.
    assert (built(clinic, unknown=[mark]).table["label:x"] == -1).equals(clinic["x"] == mark)


def test_the_cure_for_one_column_leaves_the_others_alone(clinic):
    clinic = clinic.assign(male=[-1, 1] * 600, grade=["-1,0", "0,0", "1,0"] * 400)
    with pytest.raises(UserError, match=r"--unknown grade=-1\.0"):
        built(clinic, biases="male,grade")
    table = built(clinic, biases="male,grade", unknown="Grade=-1.0").table
    assert table["label:male"].tolist() == [0, 1] * 600
    assert table["label:grade"].tolist() == [-1, 0, 1] * 400


def test_bands_are_those_of_pandas_with_quantiles_from_training(clinic, caplog):
    clinic["split"] = np.where(clinic["patient_id"] < "P3", "train", "test")
    clinic["split"] = clinic["split"].mask(clinic["patient_id"] > "P8", "val")
    clinic["age"] = clinic["age"].mask(clinic["split"] == "test", clinic["age"] + 30).mask(clinic.index < 5)
    trained = clinic["age"][clinic["split"] == "train"]
    for cut, edges in [
        (None, [trained.quantile(0.5, "higher")]),
        ({"age": "q4"}, trained.quantile([0.25, 0.5, 0.75], "higher")),
        ({"Age": [40, 60.5]}, [40, 60.5]),
    ]:
        benchmark = built(clinic, biases="age", cut=cut)
        expected = pd.cut(clinic["age"], [0, *edges, 200], right=False).cat.codes
        assert benchmark.table["label:age"].tolist() == expected.tolist()
    assert benchmark.grouping().biases[0].values == ("age<40", "40<=age<60.5", "age>=60.5")
    assert f"40<=age<60.5 ({(expected == 1).sum()})" in caplog.text


@pytest.mark.parametrize("seed", range(2))
def test_quantiles_are_trainings_when_the_splits_are_made(clinic, seed):
    clinic["dose"] = np.random.default_rng(seed).normal(size=len(clinic)).round(5)
    benchmark = built(clinic, biases="dose", cut={"dose": "q4"}, seed=seed)
    edges = clinic["dose"][benchmark.table["split"] == 0].quantile([0.25, 0.5, 0.75], "higher")
    expected = pd.cut(clinic["dose"], [-9, *edges, 9], right=False).cat.codes
    assert benchmark.table["label:dose"].tolist() == expected.tolist()


def test_without_training_labels_the_median_is_validations(clinic):
    split = clinic["patient_id"].str[1:].astype(int) % 3
    clinic = clinic.assign(split=split, age=(clinic["age"] + 50 * (split == 2)).mask(split == 0))
    median = clinic["age"][split == 1].quantile(0.5, "higher")
    assert built(clinic, biases="age").grouping().biases[0].values[0] == f"age<{median:g}"


def test_measurements_and_gaps_that_nobody_asked_for_leave_the_fingerprint_alone(clinic):
    more = clinic.assign(sex=np.resize(["F", "M", None], len(clinic)))
    plain = built(clinic.drop(columns="age"), biases="drain").record.fingerprint
    assert built(more, biases="drain").record.fingerprint == plain
    assert store.load("t").grouping("sex,age").bias_names == ("sex", "age")
    assert built(more, biases="drain", cut={"age": 50}).record.fingerprint != plain


@pytest.mark.parametrize(("blank", "cure"), [(None, "fill it in"), ("NA", "pass --known NA")])
def test_rows_without_a_class_are_left_out_only_if_asked(clinic, blank, cure):
    is_blank = clinic.index % 7 == 3
    expected = built(clinic[~is_blank], biases="drain").table
    clinic["label"] = clinic["label"].astype(object).mask(is_blank, blank)
    with pytest.raises(
        UserError, match=f"in 171 of 1,200 rows, such as data row 4.*{cure}.*--drop-classless"
    ):
        built(clinic, biases="drain")
    if blank:
        assert built(clinic, known=blank).record.target.values == ("0", "1", "NA")
    clinic["split"] = np.where(is_blank, "unlabelled", "train")
    pd.testing.assert_frame_equal(built(clinic, biases="drain", drop_classless=True).table, expected)


def test_codes_are_not_cut_and_a_mostly_empty_measure_has_two_bands(clinic):
    rest = clinic.index % 20
    more = clinic.assign(ward=rest, scanner_id=7 * rest, dose=np.where(clinic.index % 9, 0, clinic.index))
    sizes = {a.name: len(a.values) for a in built(more, cut={"age": None}).record.attributes}
    assert sizes == {"drain": 2, "age": 72, "ward": 20, "scanner_id": 20, "dose": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": {"age": [60, 40]}}, "rising edges"),
        ({"cut": "age=q1"}, "cannot be cut"),
        ({"cut": {"age": 4}}, "in one band"),
        ({"target": "file", "image": "file"}, "another value in most rows"),
        ({"guiding": 0.9}, "needs the table's bias"),
        ({"cut": {"label": 2}}, "is the target"),
        ({"cut": {"agee": 2}}, "Did you mean age"),
        ({"biases": "told"}, "'>89' is not a number"),
        ({"overlap": "yes"}, "one of drop, keep"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_a_mistake_is_named(clinic, options, message):
    with pytest.raises(UserError, match=message):
        built(clinic.assign(told=clinic["age"].astype(object).mask(clinic["age"] == 89, ">89")), **options)


def test_made_splits_are_stratified_seeded_and_keep_people_whole(clinic, caplog):
    def splits(table, **options):
        return built(table, biases="drain", **options).table.set_index("image_id")["split"][clinic["file"]]

    clinic["split"] = (made := splits(clinic)).to_numpy()
    sizes = made.value_counts()
    assert f"Made val ({sizes[1]}) and test ({sizes[2]}) from 1,200 rows, with seed 0" in caplog.text
    assert clinic.groupby("patient_id")["split"].nunique().max() == 1
    people = clinic.drop_duplicates("patient_id")
    counts = pd.crosstab([people["label"], people["drain"]], people["split"]).to_numpy()
    assert counts.min() > 0
    assert np.abs(counts - counts.sum(axis=1, keepdims=True) * [0.7, 0.1, 0.2]).max() <= 1
    given = clinic.pop("split")
    assert splits(clinic.sample(frac=1, random_state=0)).equals(made)
    assert not splits(clinic, seed=1).equals(made)
    for kept in (1, 2):  # The column is known by its values, and the split that it has stays.
        again = splits(clinic.assign(fold=np.where(given == kept, ["val", "test"][kept - 1], "train")))
        assert set(again) == {0, 1, 2}
        assert (again == kept).equals(made == kept)


def test_a_flag_is_a_split_and_an_ordered_category_keeps_its_order(clinic):
    bands = pd.cut(clinic["age"] - 15, [0, 5, 20, 100])
    is_train = clinic["patient_id"] < "P3"
    table = built(clinic.assign(band=bands, is_train=is_train), biases="band").table
    assert table["label:band"].tolist() == bands.cat.codes.tolist()
    assert (table["split"] != 2).tolist() == is_train.tolist()


def splits_of_each(people, benchmark):
    return benchmark.table["split"].groupby(people).nunique().max()


@pytest.mark.parametrize("name", ["anon_patient_id", "Subject hash", "PatientID_deidentified"])
def test_masked_ids_name_people_too(clinic, name):
    assert splits_of_each(clinic["patient_id"], built(clinic.rename(columns={"patient_id": name}))) == 1


@pytest.mark.parametrize("form", ["{}/{}.png", "scans/{}_{}.png", "chest-{}-{}.png"])
def test_paths_name_people_even_if_some_do_not(clinic, form):
    people = clinic.pop("patient_id").str.replace("P", "person").mask(clinic.index < 9, "other")
    benchmark = built(clinic.assign(file=[form.format(who, row) for row, who in people.items()]))
    assert splits_of_each(people[9:], benchmark) == 1
    assert benchmark.table["person"].nunique() == 9 + people[9:].nunique()


@pytest.mark.parametrize(
    ("name", "prefix"), [("case_id", ""), ("donor", ""), ("StudyUID", "1.2."), ("x", "P")]
)
def test_no_split_is_drawn_across_ids_that_may_be_people(clinic, name, prefix):
    clinic[name] = prefix + clinic.pop("patient_id").str[1:]
    with pytest.raises(UserError, match=f"Pass --person '{name}' .* or --person none"):
        built(clinic)
    assert splits_of_each(clinic[name], built(clinic, person=name)) == 1
    assert splits_of_each(clinic[name], built(clinic, person="none")) == 3
    assert "person" not in built(clinic.assign(split=clinic.index % 3)).table


def test_people_in_paths_who_are_the_classes_are_in_every_split():
    faces = pd.DataFrame({"file": [f"person{n % 30}/{n}.png" for n in range(600)]})
    table = built(faces.assign(label=faces.index % 30)).table
    assert (table.groupby("target")["split"].nunique() == 3).all()


def test_a_stray_person_in_the_paths_does_not_settle_who_the_others_are(clinic):
    clinic.loc[:5, "file"] = [f"sub-{n}_copy.png" for n in range(6)]
    with pytest.raises(UserError, match="Pass --person 'case_id'"):
        built(clinic.rename(columns={"patient_id": "case_id"}))


def test_a_column_that_holds_no_people_is_an_attribute_like_any_other(clinic):
    paintings = clinic.drop(columns="patient_id").assign(subject=["sea", "town", "wood"] * 400)
    assert built(paintings, person="none").grouping("subject").biases[0].values == ("sea", "town", "wood")


def test_rows_without_a_person_are_people_of_their_own(clinic):
    ids = clinic["patient_id"].str[1:].mask(clinic.index < 50)  # They are numbered as the images are.
    people = built(clinic.assign(patient_id=ids, file=clinic.index)).table["person"]
    assert people.nunique() == 50 + clinic["patient_id"][50:].nunique()


def test_a_table_without_biases_is_scored_by_class_and_keeps_its_columns(clinic):
    built(clinic.assign(note=[f"seen {n}" for n in clinic.index]))
    test = MultiCelebA(benchmark="t", split="test")
    assert test.evaluate(np.zeros(len(test), dtype=int))["balanced"] == 50
    given, kept = clinic.set_index("file").loc[test.metadata["image_id"]], test.metadata
    for ours, theirs in {"drain": "drain", "age_exact": "age", "patient_id": "patient_id"}.items():
        assert kept[ours].tolist() == given[theirs].tolist()
    assert kept["note"].tolist() == [f"seen {name.removesuffix('.png')}" for name in given.index]
    assert MultiCelebA(benchmark="t", biases="drain").groups == ["G", "C"]
