"""A long run on a CPU says how long it will take."""

import itertools
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from reference_training import Method, train
from reference_training.engine import forecast


@pytest.fixture
def run(toy_root, quick_reports):
    options = {"benchmark": "toy", "model": "mlp", "resolution": 4, "batch_size": 64}
    return partial(train, preset="quick", root=toy_root, **options)


class Impatient(Method):
    def step(self, batch):
        raise KeyboardInterrupt


@pytest.mark.parametrize(("seconds_for_two_images", "words"), [(0.5, "37 days"), (1, "74 days")])
def test_the_time_is_measured_and_said_before_the_first_step(
    run, monkeypatch, caplog, seconds_for_two_images, words
):
    clock = itertools.count(step=seconds_for_two_images)
    monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=clock.__next__))
    with pytest.raises(KeyboardInterrupt):
        run(Impatient, steps=200_000, eval_every=200_000)
    assert f"200,000 steps will take about {words}" in caplog.text
    assert "--preset quick" in caplog.text


def test_a_short_run_measures_nothing_and_measuring_changes_nothing(run, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.delattr(forecast, "_seconds_per_image")
        run("lff", steps=4, out="silent")
    assert "will take" not in caplog.text
    monkeypatch.setattr(forecast, "LONG_SECONDS", 0)
    run("lff", steps=4, out="measured")
    assert caplog.text.count("will take") == 1
    assert Path("silent/model.safetensors").read_bytes() == Path("measured/model.safetensors").read_bytes()
