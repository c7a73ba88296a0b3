"""A first stage is trained once where it is the same computation, and nowhere else."""

import threading
from dataclasses import replace

import pytest
import torch

from multiceleba._util.locks import lock
from multiceleba.benchmark import store
from reference_training import methods
from reference_training.config.resolve import resolve
from reference_training.engine import sharing
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware
from reference_training.engine.loop import Loop
from reference_training.methods.jtt import JTT

TINY = {"model": "mlp", "resolution": 8, "steps": 6, "eval_every": 4, "batch_size": 16, "lr": 0.003}
OWN = {"pgi": {"partition_steps": 2}, "dfr": {"fits": 1, "tune_class_weights": False}}


@pytest.fixture(scope="module")
def toy(tiny_root):
    return store.load("toy", tiny_root)


@pytest.fixture
def fit(toy, tmp_path, monkeypatch):
    """Gives the weights, the history, and whether the first stage was trained."""
    trained, run_stage, contexts = [], Loop._run_stage, {}
    monkeypatch.setattr(Loop, "_run_stage", lambda *given: (trained.append(given[1]), run_stage(*given)))

    def fit(kind, folder=tmp_path / "stages", benchmark=toy, **settings):
        own = OWN.get(kind, {})
        config, method = resolve(
            methods.find(kind) if isinstance(kind, str) else kind, "quick", TINY | own | settings
        )
        context = Context.open(benchmark, config, Hardware(torch.device("cpu")), ["train", "val"])
        first = contexts.setdefault(id(benchmark), context)  # Its images are decoded already.
        context = replace(context, train=first.train, val=first.val)
        trained.clear()
        loop = Loop(method, context, benchmark.split("val"), lambda *_: None, shared_stages=folder)
        weights = [tensor.numpy().tobytes() for tensor in loop.fit().state_dict().values()]
        return weights, loop.progress.history, 0 in trained

    return fit


@pytest.mark.parametrize(("giver", "taker"), [("jtt", "eiil"), ("eiil", "pgi"), ("erm", "dfr")])
def test_a_shared_stage_changes_no_result(fit, giver, taker):
    assert fit(giver) == fit(giver, folder=None)
    *shared, has_trained = fit(taker)
    assert not has_trained
    assert shared == list(fit(taker, folder=None)[:2])


def test_only_what_reaches_the_stage_tells_stages_apart(fit, toy):
    fit("jtt")
    for same in ({"repeats": 3}, {"steps": 2}, {"select": "last"}):
        assert not fit("jtt", **same)[2], same
    for other in ({"seed": 1}, {"lr": 0.002}, {"first_epochs": 0.5}, {"eval_every": 2}, {"frozen": 0.9}):
        assert fit("jtt", **other)[2], other
    assert fit(
        "jtt", benchmark=toy.assemble(toy.record, toy.table.assign(image_id=toy.table["image_id"] + "x"))
    )[2]


def test_nothing_is_stored_for_a_users_method_or_a_stage_that_none_can_take(fit, tmp_path):
    class Mine(JTT):
        def setup(self):
            self.model.register_forward_hook(lambda module, inputs, logits: 2 * logits)

    for kind in (Mine, "upsampling", "lff"):
        fit(kind)
    assert not (tmp_path / "stages").exists()


def test_a_damaged_stage_is_trained_again(fit, tmp_path):
    wanted = fit("jtt")
    (path,) = tmp_path.glob("stages/*.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    assert fit("jtt") == wanted
    assert not fit("jtt")[2]


def test_a_run_waits_for_the_one_that_is_training_its_stage(fit, tmp_path):
    fit("jtt")
    (path,) = tmp_path.glob("stages/*.safetensors")
    held, elsewhere = threading.Event(), path.rename(tmp_path / "elsewhere")

    def other_worker():
        with lock(path.with_suffix(".lock")):
            held.set()
            threading.Event().wait(0.5)
            elsewhere.rename(path)

    (thread := threading.Thread(target=other_worker)).start()
    held.wait()
    assert not fit("eiil")[2]
    thread.join()


def test_the_least_used_stage_gives_way(fit, tmp_path, monkeypatch):
    fit("jtt", seed=0)
    size = next(tmp_path.glob("stages/*.safetensors")).stat().st_size
    monkeypatch.setattr(sharing, "MOST_BYTES", 2.5 * size)
    trains = [fit("jtt", seed=seed)[2] for seed in (1, 0, 2, 0, 1)]
    assert trains == [True, False, True, False, True]
    assert len(list(tmp_path.glob("stages/*.safetensors"))) == 2
