"""What each selection rule looks at, and what it must not."""

import json
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from multiceleba import UserError
from multiceleba.benchmark import store
from multiceleba.scoring.metrics import point_metrics
from reference_training import Method, train
from reference_training.config.schema import Select
from reference_training.engine.rules import RULES

TINY = {"benchmark": "toy", "model": "mlp", "resolution": 8, "steps": 16, "eval_every": 4, "batch_size": 16}
WITHOUT_LABELS = [name for name, rule in RULES.items() if not rule.reads_bias_labels]


class ByBrightness(Method):
    def inferred_groups(self):
        val = self.context.val
        brightness = val.batch(np.arange(len(val)), 0).images.mean(dim=(1, 2, 3))
        return 10 * val.classes + (brightness > brightness.median()).numpy()


def test_the_setting_offers_every_rule():
    assert get_args(Select) == tuple(RULES)
    assert WITHOUT_LABELS == ["inferred", "inferred-mean", "worst-class", "accuracy", "last"]


def test_each_rules_score(toy):
    val, rng = toy.split("val"), np.random.default_rng(0)
    hits, inferred = rng.random(len(val)) < 0.7, rng.choice([-5, 3, 8, 10**9], len(val))
    by_class, by_group = (100 * pd.Series(hits).groupby(key).mean() for key in (val.targets, inferred))
    wanted = point_metrics(np.where(hits, val.targets, 1 - val.targets), val) | {
        "inferred": by_group.drop(-5).min(),
        "inferred-mean": by_group.drop(-5).mean(),
        "worst-class": by_class.min(),
        "last": 7,
    }
    for name, rule in RULES.items():
        assert rule.on(val, lambda: inferred).candidate(hits, 7).score == pytest.approx(wanted[name]), name
    assert RULES["inferred"].on(val).candidate(hits).score == pytest.approx(by_class.min())


@pytest.mark.parametrize("groups", [lambda n: np.zeros(n), lambda n: [0, 1], lambda n: np.full(n, -1)])
def test_unusable_groups_are_refused(toy, groups):
    val = toy.split("val")
    with pytest.raises(UserError, match="a whole number for each"):
        RULES["inferred"].on(val, lambda: groups(len(val)))


@pytest.fixture(scope="module")
def scrambled_root(toy, tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("scrambled"), np.random.default_rng(0)
    labels = {bias.column: rng.permutation(toy.table[bias.column]) for bias in toy.record.attributes}
    store.save(toy.assemble(toy.record, toy.table.assign(**labels)), root)
    return root


@pytest.mark.usefixtures("quick_reports")
@pytest.mark.parametrize("select", [*WITHOUT_LABELS, "worst"])
def test_scrambled_bias_labels_change_only_the_rules_that_read_them(toy_root, scrambled_root, select):
    runs = [
        train(ByBrightness, "quick", root=root, out=root.name, select=select, lr=0.01, **TINY)
        for root in (toy_root, scrambled_root)
    ]
    first, second = (json.loads(Path(run, "scores.json").read_text())["selection"] for run in runs)
    assert first["rule"] == select
    assert first["chosen"]["step"] == runs[0].selected_step
    assert first["reads_bias_labels"] == (first != second) == (select == "worst")
    if select != "worst":
        assert len({Path(run, "model.safetensors").read_bytes() for run in runs}) == 1
