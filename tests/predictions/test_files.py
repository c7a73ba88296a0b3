"""Predictions as researchers save them give the clean file's result, or a refusal that names the cause."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from multiceleba import UserError
from multiceleba.predictions import files as prediction_files
from multiceleba.predictions.matching import match_predictions

SIZE = 480
CLASSES = np.random.default_rng(0).integers(2, size=SIZE)
PROBABILITY = np.abs(CLASSES - np.random.default_rng(1).uniform(0.01, 0.49, SIZE))
MATRIX = np.column_stack([1 - PROBABILITY, PROBABILITY])


@pytest.fixture(scope="module")
def split(toy):
    return toy.split("test")


@pytest.fixture
def frame(split):
    """Shuffled, with its original row numbers as the index."""
    return pd.DataFrame({"image_id": split.ids, "prediction": CLASSES}).sample(frac=1, random_state=0)


def numbers(frame):
    return frame["image_id"].str[:6].astype(int)


def spelt(frame, low, high):
    return frame.assign(prediction=np.where(frame["prediction"], high, low))


def scores(frame, **columns):
    return frame[["image_id"]].assign(**{name: values[frame.index] for name, values in columns.items()})


def series(frame):
    return frame.set_index("image_id")["prediction"]


def lines(values):
    return "\n".join(map(str, values)) + "\n"


TEXT = {
    "plain": lambda f: f.to_csv(index=False),
    "with pandas' index": lambda f: f.to_csv(),
    "tabs": lambda f: f.to_csv(index=False, sep="\t"),
    "spaces": lambda f: f.to_csv(index=False, sep=" "),
    "padded": lambda f: f.to_csv(index=False).replace(",", " , "),
    "excel": lambda f: "\ufeff" + f.to_csv(index=False, sep=";", lineterminator="\r\n") + ";\r\n;\r\n",
    "title": lambda f: "Predictions,\n,\nModel 3, seed 0\n" + f.to_csv(index=False),
    "title of two lines": lambda f: '"Predictions\nseed 0",\n' + f.to_csv(index=False),
    "as R writes it": lambda f: f.to_csv(sep=" ", index_label=False),
    "trailing separators": lambda f: f.to_csv(index=False).replace("\n", ",\n"),
    "other names and order": lambda f: (
        f.iloc[:, ::-1].set_axis(["Y Pred", "FileName"], axis=1).to_csv(index=False)
    ),
    "unknown id name": lambda f: f.rename(columns={"image_id": "photo"}).to_csv(index=False),
    "beside the truth": lambda f: f.assign(label=1 - f["prediction"], target=0, id=range(SIZE)).to_csv(
        index=False
    ),
    "kaggle style": lambda f: f.set_axis(["id", "label"], axis=1).to_csv(index=False),
    "no header": lambda f: f.to_csv(index=False, header=False),
    "unnamed series": lambda f: pd.Series(series(f).to_dict()).to_csv(),
    "paths": lambda f: f.assign(image_id="C:\\data\\img_align_celeba\\" + f["image_id"].str.upper()).to_csv(),
    "numbers": lambda f: f.assign(image_id=numbers(f)).to_csv(index=False),
    "floats": lambda f: f.assign(image_id=numbers(f)).astype(float).to_csv(index=False),
    "savetxt": lambda f: (
        "# id pred\n" + lines(f"{i:.18e} {p:.18e}" for i, p in zip(numbers(f), f["prediction"], strict=True))
    ),
    "signs": lambda f: spelt(f, -1, 1).to_csv(),
    "booleans": lambda f: spelt(f, "FALSE", "True").to_csv(),
    "words": lambda f: spelt(f, "Low", "high_cheekbones").to_csv(),
    "tensors": lambda f: spelt(f, "tensor(0)", "tensor([1], device='cuda:0')").to_csv(),
    "probability": lambda f: scores(f, probability=PROBABILITY).to_csv(),
    "decimal commas": lambda f: scores(f, prob_high=PROBABILITY).to_csv(sep=";", decimal=","),
    "probability of class 0": lambda f: scores(f, prob_0=1 - PROBABILITY).to_csv(),
    "logit": lambda f: scores(f, logit=np.log(PROBABILITY / (1 - PROBABILITY))).to_csv(),
    "two logits": lambda f: scores(f, logit_1=PROBABILITY + 5, logit_0=6 - PROBABILITY).to_csv(),
    "signed class names": lambda f: scores(f, **{"prob_-1": 1 - PROBABILITY, "prob_1": PROBABILITY}).to_csv(),
    "classes as headers": lambda f: scores(f, **{"1": PROBABILITY, "0": 1 - PROBABILITY}).to_csv(index=False),
    "unnamed matrix": lambda f: pd.DataFrame(MATRIX).to_csv(index=False),
    "wilds": lambda f: lines(CLASSES),
    "one named column": lambda f: f.sort_index()[["prediction"]].to_csv(),
    "unnamed series in order": lambda f: pd.Series(CLASSES).to_csv(),
}


@pytest.mark.parametrize("form", TEXT)
def test_text_forms(frame, split, form):
    Path("p.csv").write_bytes(TEXT[form](frame).encode())
    assert match_predictions("p.csv", split).tolist() == CLASSES.tolist()


FILES = {
    "p.csv.gz": lambda f, path: f.to_csv(path),
    "p.parquet": lambda f, path: f.to_parquet(path),
    "indexed.parquet": lambda f, path: f.set_index("image_id").to_parquet(path),
    **{
        f"{orient}.json": lambda f, path, orient=orient: f.to_json(path, orient=orient)
        for orient in ("records", "columns", "index", "split", "table", "values")
    },
    "lists.parquet": lambda f, path: (
        f[["image_id"]].assign(logits=list(MATRIX[f.index] - 0.5)).to_parquet(path)
    ),
    "p.jsonl.gz": lambda f, path: f.to_json(path, orient="records", lines=True),
    "lines.json": lambda f, path: f.to_json(path, orient="records", lines=True),
    "mapping.json": lambda f, path: series(f).to_json(path),
    "series.json": lambda f, path: pd.Series(CLASSES).to_json(path),
    "lists.json": lambda f, path: Path(path).write_text(json.dumps(f.to_dict("list"))),
    "list.json": lambda f, path: Path(path).write_text(json.dumps(CLASSES.tolist())),
    "classes.npy": lambda f, path: np.save(path, CLASSES.astype(bool)),
    "column.npy": lambda f, path: np.save(path, CLASSES[:, None].astype(np.float32)),
    "scores.npy": lambda f, path: np.save(path, MATRIX),
    "pairs.npy": lambda f, path: np.save(path, np.column_stack([numbers(f), f["prediction"]])),
    "records.npy": lambda f, path: np.save(
        path, f.to_records(index=False, column_dtypes={"image_id": "S10"})
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_other_formats(frame, split, name):
    FILES[name](frame, name)
    assert match_predictions(name, split).tolist() == CLASSES.tolist()


def test_objects_in_memory(frame, split):
    logits = torch.tensor(MATRIX, requires_grad=True).bfloat16()
    for given in (
        CLASSES,
        CLASSES.tolist(),
        list(torch.tensor(CLASSES)),
        logits,
        frame,
        series(frame),
        series(frame).to_dict(),
    ):
        assert match_predictions(given, split).tolist() == CLASSES.tolist()


REFUSALS = {
    r"lacks 2 of the test split's 480 images, such as 00\d+.jpg": lambda f: f.iloc[2:].to_csv(),
    r"1 repeated id, such as 00\d+.jpg": lambda f: pd.concat([f, f.head(1)]).to_csv(),
    "1 id not in the test split .* such as 'cat.jpg'": lambda f: f.to_csv(index=False) + "cat.jpg,1\n",
    "480 ids not in the test split.*--split val": lambda f: f.assign(image_id=numbers(f) - SIZE).to_csv(),
    "480 ids not in the test split": lambda f: f.assign(image_id=f.index).to_csv(index=False),
    "1 empty id, such as in data row 481": lambda f: f.to_csv(index=False) + ",1\n",
    r"1 empty value, such as for 004486.jpg": lambda f: f.assign(
        prediction=f["prediction"].where(f.index != 5)
    ).to_csv(),
    r"unknown class values, such as '2'": lambda f: spelt(f, 1, 2).to_csv(),
    "unknown class values, such as '-1'": lambda f: f.assign(prediction=np.arange(SIZE) % 3 - 1).to_csv(),
    "name the column `probability`": lambda f: scores(f, prediction=PROBABILITY).to_csv(),
    "No column is clearly the prediction": lambda f: scores(f, score=PROBABILITY).to_csv(),
    "clearly the prediction among: target": lambda f: f.rename(columns={"prediction": "target"}).to_csv(
        index=False
    ),
    "Both prediction and pred": lambda f: f.assign(pred=0).to_csv(),
    "Two columns are named": lambda f: f.assign(Prediction=0).to_csv(),
    "outside 0 to 1": lambda f: scores(f, probability=PROBABILITY * 100).to_csv(),
    "that of the predicted class": lambda f: scores(f, probability=MATRIX.max(axis=1)).to_csv(),
    "not one for each of the 2 classes": lambda f: scores(f, logit_1=PROBABILITY).to_csv(),
    "other than a finite number": lambda f: scores(f, logit=np.where(CLASSES, np.inf, -1)).to_csv(),
    "no ids and 479 rows, but the test split has 480": lambda f: lines(CLASSES[1:]),
    "may mean that its rows are in another order": lambda f: f[["prediction"]].to_csv(),
    "the column 'person' may mean": lambda f: (
        f.assign(image_id=7).rename(columns={"image_id": "person"}).to_csv(index=False)
    ),
    r"\(p1, p2\) are not one for each": lambda f: scores(f, p1=1 - PROBABILITY, p2=PROBABILITY).to_csv(),
    "among: label, prob_true": lambda f: scores(f, label=CLASSES, prob_true=PROBABILITY).to_csv(index=False),
    "Every logit is on one side": lambda f: scores(f, logit=PROBABILITY).to_csv(),
    "among: 1, 2": lambda f: scores(f, a=PROBABILITY, loss=PROBABILITY**2).to_csv(index=False, header=False),
    "is pandas' header": lambda f: pd.Series(CLASSES).to_csv(index=False),
    "not under 'image_id'": lambda f: (
        "image_id,prediction\n" + f.assign(y=1).to_csv(index=False, header=False)
    ),
    "more values in data row 1": lambda f: (
        f.to_csv(index=False).replace(",0\n", ",0,x\n", 1).replace(",1\n", ",1,x\n", 1)
    ),
    "'label' is not the truth, and disagrees with 'logit'": lambda f: scores(
        f, label=CLASSES, logit=MATRIX.max(axis=1) - 0.6
    ).to_csv(),
    "has no rows": lambda f: "image_id,prediction\n",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(frame, split, message):
    Path("p.csv").write_text(REFUSALS[message](frame))
    with pytest.raises(UserError, match=message):
        match_predictions("p.csv", split)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.csv", b"", "has no rows"),
        ("p.csv", "image_id,prediction".encode("utf-16-le"), "zero bytes"),
        ("p.csv.gz", gzip.compress(b"0\n" * 999)[:20], "cannot be read"),
        ("p.parquet", b"PAR1", "cannot be read"),
        ("p.json", b'{"004481.jpg": 1, "004481.jpg": 0}', "keys repeat"),
        ("p.json", b"[" * 100_000, "cannot be read"),
        ("p.json", b"7", "one row for each image"),
        ("p.npy", b"", "cannot be read"),
        ("p.pkl", b"", "a pickle, which is not read"),
        ("p.xlsx", b"", "Save it as CSV"),
        ("renamed.csv", b"PK\x03\x04\x14\x00", "a spreadsheet or an archive"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_files(split, name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        match_predictions(name, split)


def test_a_pickle_inside_an_npy_is_not_loaded(split):
    np.save("p.npy", CLASSES.astype(object))
    with pytest.raises(UserError, match="allow_pickle=False"):
        match_predictions("p.npy", split)


def test_two_columns_of_whole_numbers_are_not_taken_for_scores(split):
    with pytest.raises(UserError, match="No column is clearly"):
        match_predictions(np.column_stack([CLASSES, split.targets]), split)


@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "p.parquet"])
def test_the_size_limit_holds_after_unpacking(split, monkeypatch, name):
    monkeypatch.setattr(prediction_files, "MAX_BYTES", 1 << 16)
    large = pd.DataFrame({"prediction": np.zeros(1 << 16, dtype=int)})
    large.to_parquet(name) if name.endswith("parquet") else large.to_csv(name, index=False)
    with pytest.raises(UserError, match="over the limit"):
        match_predictions(name, split)


def test_the_truth_under_a_name_that_could_mean_it_is_not_scored(split):
    with pytest.raises(UserError, match="holds the true classes"):
        match_predictions({"image_id": split.ids, "label": split.targets}, split)


def test_the_truth_may_stand_beside_a_lone_score(split):
    given = {"image_id": split.ids, "label": split.targets, "probability": PROBABILITY}
    assert match_predictions(given, split).tolist() == CLASSES.tolist()


def test_a_list_of_uneven_batches_is_refused(split):
    with pytest.raises(UserError, match="Cannot score the predictions"):
        match_predictions([CLASSES[:300], CLASSES[300:]], split)


@pytest.mark.parametrize("offsets", [(3, 3), (0.3, -0.7), (-4, -4)])
def test_a_networks_logits_may_have_any_sign(split, offsets):
    logits = torch.tensor(MATRIX + offsets)
    for given in (logits, logits.numpy()):
        assert match_predictions(given, split, rows=range(SIZE)).tolist() == logits.argmax(dim=1).tolist()
