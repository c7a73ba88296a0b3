"""Every method, whole. A new file in `methods/` is covered here at once."""

import math
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

from multiceleba import MultiCelebA, UserError
from multiceleba.benchmark import store
from multiceleba.datasets import building
from multiceleba.datasets.request import BuildRequest
from reference_training import Method, descend, load_model, methods, train
from reference_training.data.split import GroupBy
from reference_training.engine import checkpoint, loop
from tests.brief_settings import BRIEF

SMALL = {
    "benchmark": "toy",
    "model": "mlp",
    "resolution": 24,
    "optimizer": "adamw",
    "lr": 1e-3,
    "shift": 0,
    "precision": "float32",
}
ABLATIONS = [{"rule": rule} for rule in get_args(methods.WeightRule)] + [
    {"grouping": by} for by in get_args(GroupBy)
]
ABLATIONS += [{"rule": rule, "form": "original"} for rule in ("gradnorm", "moco")]

NEED_DIGITS = ["end", "selecmix-labels"]  # An MLP learns the cartoons too slowly with these.

pytestmark = pytest.mark.usefixtures("quick_reports")


class Hoarder(Method):
    """A user's method that keeps state in every way there is."""

    def setup(self):
        self.heads = [torch.nn.Linear(2, 2) for _ in range(2)]
        self.extra = {"optimizer": torch.optim.SGD(self.heads[0].parameters(), lr=0.1, momentum=0.5)}
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)
        self.bank, self.count, self.lowest, self.seen = None, 0, math.inf, np.zeros(len(self.data))
        self.by_class = dict.fromkeys(np.unique(self.data.classes), 0)

    def step(self, batch):
        logits = sum(head(self.model(batch.images)) for head in self.heads)
        self.bank = logits.detach() if self.bank is None else torch.cat([self.bank, logits.detach()])
        self.count += 1
        self.seen[batch.rows] += 1
        self.by_class[0] += 1
        scale = self.by_class[0] + self.count + self.seen.mean() + self.bank.std()
        loss = descend(
            scale * F.cross_entropy(logits, batch.targets), self.optimizer, self.extra["optimizer"]
        )
        self.scheduler.step()
        return loss


@pytest.fixture(scope="module")
def erm(toy_root, tmp_path_factory):
    return train("erm", "quick", root=toy_root, out=tmp_path_factory.mktemp("erm"), steps=250, **SMALL).test


@pytest.mark.parametrize(
    "name",
    [
        "dfr-val",
        *(n for n in methods.summaries() if methods.find(n).uses_bias_labels and n not in NEED_DIGITS),
    ],
)
def test_erm_takes_the_shortcut_and_methods_with_bias_labels_beat_it(toy_root, erm, name):
    report = train(name, "quick", root=toy_root, steps=250, **SMALL).test
    assert erm["GG"] > 90
    assert erm["CC"] < 40
    assert report["unbiased"] > erm["unbiased"] + 3
    assert report["CC"] > erm["CC"] + 20


def test_on_real_coloured_digits_other_methods_beat_erm(real_data, cli):
    cli("build", "--benchmark", "colored-mnist", "--source", real_data)
    options = {"benchmark": "colored-mnist", "steps": 500, "batch_size": 128, "precision": "float32"}
    erm = train("erm", "quick", **options).test["accuracy"]
    for name in [*NEED_DIGITS, "cnc", "eiil"]:
        assert train(name, "quick", **options).test["accuracy"] > erm + 5, name


@pytest.fixture(scope="module")
def sparse_root(toy_copy, tmp_path_factory):
    """A benchmark in which no training image conflicts with age, so half of the cells are empty."""
    root = tmp_path_factory.mktemp("sparse")
    store.save(building.build(BuildRequest(source=toy_copy, name="toy", guiding="0.5,1.0"), root), root)
    return root


@pytest.fixture(scope="module")
def small_test_images(sparse_root):
    return torch.cat(
        [images for images, _, _ in MultiCelebA(sparse_root, "test", benchmark="toy").loader(size=8)]
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in methods.summaries()]
    + [("moo", a) for a in ABLATIONS]
    + [("debian", {"two_class_form": True})]
    + [("lisa", {"mixing": "cutmix"}), ("selecmix", {"base": "lff"}), (Hoarder, {"schedule": "constant"})],
    ids=str,
)
def test_with_empty_cells_a_killed_run_resumes_to_the_same_weights(
    sparse_root, small_test_images, monkeypatch, name, settings
):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    options = SMALL | BRIEF.get(name, {}) | settings | {"root": sparse_root, "select": "last"}
    options |= {"steps": 6, "eval_every": 3, "shift": 2, "crop_area": 0.9, "resolution": 8}
    unbroken = train(name, "quick", out="unbroken", **options)
    saves, save = [], checkpoint.save

    def save_and_die(path, state, progress):
        save(path, state, progress)
        saves.append(progress.step)
        if progress.step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save", save_and_die)
    for _ in range(10):  # It is killed once in each stage.
        with suppress(KeyboardInterrupt):
            resumed = train(name, "quick", out="resumed", **options)
            break
    assert 1 <= saves.count(3) == saves.count(1)
    for file in ("model.safetensors", "metrics.csv", "predictions-test.csv"):
        assert Path(resumed.folder, file).read_bytes() == Path(unbroken.folder, file).read_bytes()
    logits = load_model(resumed.folder)(small_test_images)
    written = torch.tensor(pd.read_csv(Path(resumed.folder, "predictions-test.csv"))["prediction"].tolist())
    torch.testing.assert_close(logits[range(len(written)), written], logits.amax(dim=1))


def test_a_method_that_claims_no_bias_labels_cannot_have_them(rig):
    method = rig.start(Method, [0, 1, 0, 1])
    for peek in (
        lambda: method.data.groups("cell"),
        lambda: method.data.bias_values,
        lambda: method.context.val.bias_values,
    ):
        with pytest.raises(UserError, match="uses_bias_labels"):
            peek()


@pytest.mark.parametrize(
    "name", [name for name in methods.summaries() if not methods.find(name).labelled_splits()]
)
def test_without_bias_labels_their_values_make_no_difference(sparse_root, name):
    options = (
        SMALL | BRIEF.get(name, {}) | {"root": sparse_root, "steps": 4, "select": "last", "resolution": 8}
    )
    runs = [train(name, "quick", out=biases, biases=biases, **options) for biases in ("gender", "smiling")]
    torch.testing.assert_close(*(load_model(run.folder).state_dict() for run in runs), rtol=0, atol=0)


def test_recommended_is_an_alias():
    assert methods.find("Recommended") is methods.find("logit-adjustment")
