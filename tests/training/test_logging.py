"""A method's own numbers, and what the trackers store."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from multiceleba import UserError
from reference_training import Method, Stage, train
from reference_training.engine import loop

pytestmark = pytest.mark.usefixtures("quick_reports")


@dataclass
class Chatty(Method):
    logged_name: str = "count, doubled"

    def setup(self):
        self.count = torch.zeros(())

    def stages(self):
        yield Stage(self.sampler(), 4, selects=False)
        self.log("between", 5)
        yield Stage(self.sampler(), 60)
        self.log("after", 6)

    def loss(self, batch):
        self.log(self.logged_name, self.count.add_(2))
        self.log("sometimes", torch.tensor([1.0, 3.0]) if batch.step % 2 else torch.nan)
        return super().loss(batch)


@pytest.fixture
def run(tiny_root):
    small = {"benchmark": "toy", "model": "mlp", "resolution": 8, "batch_size": 16, "eval_every": 56}
    return lambda out, **more: train(Chatty, "quick", root=tiny_root, out=out, **small | more)


@pytest.fixture
def broken_run(run, monkeypatch):
    """It stops at step 56 of its second stage, and resumes at 50, between two rows."""

    def both_halves(**options):
        def stop(row):
            if row["step"] == 60:
                raise KeyboardInterrupt

        monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        with pytest.raises(KeyboardInterrupt):
            run("run", log_to=[options["log_to"], stop])
        finished = run("run", **options)
        return finished, pd.read_csv("run/metrics.csv")

    return both_halves


def test_numbers_are_averaged_between_rows_and_resumed_exactly(run, broken_run):
    rows = []
    finished, history = broken_run(log_to=rows.append)
    assert history["step"].tolist() == [4, 11, 18, 32, 60, 64, 64]
    assert history["count, doubled"].tolist()[:-1] == [1 + 4, 5 + 11, 12 + 18, 19 + 32, 33 + 60, 61 + 64]
    assert history["sometimes"].dropna().tolist() == [2] * 6
    assert [history[name].dropna().to_dict() for name in ("between", "after")] == [{1: 5}, {6: 6}]
    pd.testing.assert_frame_equal(pd.DataFrame(rows[:-1]), history)
    assert (rows[-1]["final/worst_test"], rows[-1]["selected_step"]) == (
        finished.test["worst"],
        finished.selected_step,
    )
    run("unbroken")
    assert Path("unbroken/metrics.csv").read_bytes() == Path("run/metrics.csv").read_bytes()


@pytest.mark.parametrize("name", ["loss", "worst", "weight norm"])
def test_a_name_of_the_runs_own_is_refused(run, name):
    with pytest.raises(UserError, match=f"Call it 'train {name}'"):
        run("run", logged_name=name)


def test_a_missing_or_misspelt_tracker_is_found_before_training(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=re.escape('pip install ".[wandb]"')):
        run("run", log_to="tensorboard,wandb")
    with pytest.raises(UserError, match="Did you mean mlflow"):
        run("run", log_to="ml-flow")
    assert not Path("run").exists()


def test_the_two_stage_method_of_the_docs(cli, tiny_root):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
    Path("two_stage.py").write_text(re.search(r"## Two stages.*?```python\n(.*?)```", page, re.DOTALL)[1])
    small = ("--root", tiny_root, "--benchmark", "toy", "--model", "mlp", "--resolution", 8, "--steps", 20)
    printed = cli("train", "--method", "two_stage.py", "--preset", "quick", "--out", "run", *small)
    assert "unbiased" in printed
    history = pd.read_csv("run/metrics.csv")
    first, second = history[history["worst"].isna()], history.dropna(subset="worst")
    assert len(first) > 0
    assert second["step"].max() == first["step"].max() + 20
    assert second["hard share"].between(0.4, 0.6).all()
    assert 0 < second["mistakes"].iloc[0] < 1


def series(history, name):
    return history.dropna(subset=name)[["step", name]].to_numpy()


def test_tensorboard(broken_run):
    finished, history = broken_run(log_to="tensorboard")
    events = EventAccumulator("run/tensorboard").Reload()
    for name in history.columns[1:]:
        assert [[e.step, e.value] for e in events.Scalars(name)] == pytest.approx(series(history, name))
    assert [e.value for e in events.Scalars("final/worst_test")] == pytest.approx([finished.test["worst"]])
    (settings,) = events.Tensors("settings/text_summary")
    assert b"batch_size: 16" in settings.tensor_proto.string_val[0]


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_mlflow(broken_run, run, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    client = pytest.importorskip("mlflow").MlflowClient()
    finished, history = broken_run(log_to="mlflow")
    (stored,) = client.search_runs(["0"])
    assert (stored.info.status, stored.info.run_name) == ("FINISHED", "run")
    assert (stored.data.params["method"], stored.data.params["batch_size"]) == ("Chatty", "16")
    assert stored.data.metrics["final/worst_test"] == finished.test["worst"]
    for name in history.columns[1:]:
        points = client.get_metric_history(stored.info.run_id, name.replace(",", "_"))
        assert [[point.step, point.value] for point in points] == pytest.approx(series(history, name))

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nowhere:store")
    with pytest.raises(UserError, match="Set MLFLOW_TRACKING_URI"):
        run("other", log_to="mlflow")


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_wandb(broken_run, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / kind))
    wandb = pytest.importorskip("wandb")
    try:
        finished, history = broken_run(log_to="wandb")
    finally:
        wandb.teardown()
    records = [record for file in sorted(Path("run/wandb").glob("offline*/*.wandb")) for record in read(file)]
    starts = [record.run for record in records if record.HasField("run")]
    assert len({start.run_id for start in starts}) == 1 < len(starts)
    assert values(starts[0].config.update)["batch_size"] == 16
    rows = [values(record.history.item) for record in records if record.HasField("history")]
    pd.testing.assert_frame_equal(pd.DataFrame(rows[:-1])[history.columns], history, check_dtype=False)
    assert rows[-1]["final/worst_test"] == finished.test["worst"]


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def read(file):
    """W&B's offline file is a LevelDB log: blocks of 32 KiB, in which a record may come in pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, start, pieces = file.read_bytes(), 7, b""
    while start + 7 <= len(data):
        size, kind = int.from_bytes(data[start + 4 : start + 6], "little"), data[start + 6]
        pieces, start = pieces + data[start + 7 : start + 7 + size], start + 7 + size
        start += -start % 32768 if -start % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""
