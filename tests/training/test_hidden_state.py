"""State that is not an attribute of the method: a resumed run still equals an unbroken one."""

import random
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from multiceleba import UserError
from reference_training import Method, Stage, descend, train
from reference_training.engine import checkpoint, loop


@pytest.fixture
def run(toy_root, quick_reports):
    options = {"benchmark": "toy", "model": "mlp", "resolution": 4, "batch_size": 8, "select": "last"}
    return partial(train, preset="quick", root=toy_root, steps=8, eval_every=8, **options)


@pytest.fixture
def resumed(run, monkeypatch):
    """Each start has a class of its own, as a new process has."""
    save = checkpoint.save

    def save_and_die(path, state, progress):
        save(path, state, progress)
        if progress.step == 4:
            raise KeyboardInterrupt

    def weights(make):
        monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        monkeypatch.setattr(checkpoint, "save", save_and_die)
        with suppress(KeyboardInterrupt):
            run(make(), out="resumed")
        monkeypatch.setattr(checkpoint, "save", save)
        return weights_of(run(make(), out="resumed"))

    return weights


def weights_of(result):
    return Path(result.folder, "model.safetensors").read_bytes()


def in_a_stage():
    class Local(Method):
        def stages(self):
            optimizer = torch.optim.Adam(self.model.parameters(), 1e-2)

            def step(batch):
                self.log("rate", optimizer.param_groups[0]["lr"])
                return descend(self.loss(batch), optimizer)

            yield Stage(self.sampler(), self.context.steps, step=step)

    return Local


def in_a_class():
    class Base(Method):
        recent, calls = [], 0

    class Shared(Base):
        def loss(self, batch):
            self.recent.append(batch.step)
            Base.calls += 1
            return super().loss(batch) * len(self.recent) * self.calls

    return Shared


def in_hooks():
    class Hooked(Method):
        def setup(self):
            calls, gradients = [0], []

            def scale(module, inputs, output):
                calls[0] += module.training
                return output * (1 + calls[0])

            self.model.register_forward_hook(scale)
            next(self.model.parameters()).register_hook(lambda g: gradients.append(g) or sum(gradients))

    return Hooked


def in_global_generators():
    class Mixup(Method):
        def setup(self):
            self.scale = np.random.rand() + random.random()  # noqa: NPY002

        def loss(self, batch):
            return super().loss(batch) * self.scale * np.random.beta(1, 1) * random.random()  # noqa: NPY002

    return Mixup


class Adaptive(Method):
    def setup(self):
        self.weights = np.ones(len(self.data))

    def draw(self, rng, *shape):
        return rng.choice(len(self.data), shape, p=self.weights / self.weights.sum())

    def loss(self, batch):
        self.weights[batch.rows.numpy()] += 50
        return F.cross_entropy(self.model(batch.images), batch.targets)


class EachBatch(Adaptive):
    def sampler(self):
        def batches(rng):
            while True:
                yield self.draw(rng, 8)

        return batches


class EachEpoch(Adaptive):
    def sampler(self):
        def batches(rng):
            while True:
                yield from self.draw(rng, 3, 8)

        return batches


class Epochs:
    def __init__(self, method, rng):
        self.method, self.rng, self.waiting = method, rng, []

    def __iter__(self):
        return self

    def __next__(self):
        self.waiting = self.waiting or list(self.method.draw(self.rng, 3, 8))
        return self.waiting.pop(0)


class EachEpochByObject(Adaptive):
    def sampler(self):
        return partial(Epochs, self)


@pytest.mark.parametrize(
    "make",
    [in_a_stage, in_a_class, in_hooks, in_global_generators, lambda: EachBatch, lambda: EachEpochByObject],
    ids=["stage", "class", "hooks", "generators", "batch sampler", "epoch sampler"],
)
def test_resumed_weights_equal_unbroken_ones(make, run, resumed):
    assert resumed(make) == weights_of(run(make(), out="unbroken"))


def test_a_generator_that_draws_other_rows_is_refused_and_the_cure_works(run, resumed):
    with pytest.raises(UserError, match="sampler draws other rows"):
        resumed(lambda: EachEpoch)
    next(Path("resumed").rglob("stage-1.safetensors")).unlink()
    assert weights_of(run(EachEpoch, out="resumed")) == weights_of(run(EachEpochByObject, out="unbroken"))


def test_a_stages_own_optimiser_gets_the_schedule(run):
    rows = np.genfromtxt(Path(run(in_a_stage()).folder, "metrics.csv"), delimiter=",", names=True)
    cosine = 1e-2 * (1 + np.cos(np.pi * np.arange(8) / 8)) / 2
    np.testing.assert_allclose(rows["rate"][-1], cosine[4:].mean(), rtol=1e-2)


def test_a_hook_that_goes_during_training_is_refused(run):
    class Once(Method):
        def setup(self):
            self.handle = self.model.register_forward_hook(lambda *_: None)

        def step(self, batch):
            self.handle.remove()
            return super().step(batch)

    with pytest.raises(UserError, match=r"self\.model gained or lost a hook"):
        run(Once)


def test_the_callers_generators_are_left_as_they_were(run):
    def draws(between):
        random.seed(1), np.random.seed(1)  # noqa: NPY002
        between()
        return random.random(), np.random.rand()  # noqa: NPY002

    assert draws(lambda: run(in_global_generators())) == draws(lambda: None)
