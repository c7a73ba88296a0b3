"""A method's state is restored exactly, or refused by name."""

import copy
import enum
import itertools
import math
import random
import tempfile
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from multiceleba import UserError
from reference_training import Method, descend, train, unscheduled
from reference_training.engine import checkpoint, loop
from reference_training.engine.state import kinds
from reference_training.engine.state.snapshot import State

CPU = torch.device("cpu")
Pair = namedtuple("Pair", "first second")
Phase = enum.Enum("Phase", "WARM HOT")


@dataclass(frozen=True, slots=True)
class Frozen:
    value: object


class Box:
    def __init__(self, **parts):
        vars(self).update(parts)

    def warm(self):
        return "warm"

    def hot(self):
        return "hot"


def resumed(setup, change):
    """The state that was changed and saved, and a new one that was restored from it."""
    boxes = [Box(**setup()) for _ in range(2)]
    saving, restoring = (State({"self": box}) for box in boxes)
    change(boxes[0])
    checkpoint.save(Path("state"), saving, checkpoint.Progress())
    checkpoint.Saved(Path("state")).restore(restoring, CPU)
    return boxes


VALUES = [
    deque([1, 2.5, "a"], maxlen=3),
    {3, 1},
    frozenset({1}),
    Pair(1, [2]),
    Frozen({"a": Frozen(None)}),
    defaultdict(list, {(0, 1): [2]}),
    Counter("aab"),
    OrderedDict(b=1, a=2),
    {1.5: 0, None: 1, np.int64(3): 2, Phase.HOT: 3},
    SimpleNamespace(a=SimpleNamespace(b=True)),
    [
        math.inf,
        math.nan,
        -0.0,
        1.0,
        1 << 80,
        2j,
        b"\xff",
        bytearray(b"a"),
        range(1, 9, 2),
        slice(3),
        Path("a"),
    ],
    [np.float32(0.1), np.float64(0.1), np.bool_(True), np.str_("é"), np.datetime64("2020-01-02")],
    [np.eye(2, 3).T.astype(dtype) for dtype in ("u2", "u8", "f2", "c16", "?", ">i4", "m8[s]")],
    [np.array(["ab", "c"]), np.array([[None, "a"]]), np.zeros(2, "i4,f8"), np.zeros((0, 2)), np.array(1.5)],
    [torch.ones(2, dtype=dtype) for dtype in (torch.bfloat16, torch.bool, torch.complex128)],
    [torch.eye(2).to_sparse(), torch.Size([2]), torch.float16, CPU, nn.Parameter(torch.ones(()))],
    torch.distributions.Beta(torch.tensor(2.0), torch.tensor(3.0)),
    nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("is_late", [False, True])
def test_a_value_comes_back_as_it_was(value, is_late):
    _, restored = resumed(
        lambda: {} if is_late else {"kept": copy.deepcopy(value)},
        lambda box: vars(box).setdefault("kept", value),
    )
    assert (type(restored.kept), repr(restored.kept)) == (type(value), repr(value))


GENERATORS = {
    "numpy": (lambda: np.random.default_rng(0), lambda rng: rng.integers(99, dtype=np.uint32)),
    "twister": (lambda: np.random.Generator(np.random.MT19937(0)), lambda rng: rng.random()),
    "legacy": (lambda: np.random.RandomState(0), lambda rng: rng.normal()),
    "python": (lambda: random.Random(0), lambda rng: rng.gauss(0, 1)),
    "torch": (torch.Generator, lambda rng: torch.rand((), generator=rng)),
    "bound": (lambda: random.Random(0).random, lambda draw: draw()),
    "partial": (lambda: partial(np.random.default_rng(0).normal, 1), lambda draw: draw()),
}


@pytest.mark.parametrize(
    ("name", "is_late"), [*itertools.product(list(GENERATORS)[:5], [0, 1]), ("bound", 0), ("partial", 0)]
)
def test_a_random_generator_goes_on(name, is_late):
    make, draw = GENERATORS[name]
    boxes = resumed(
        lambda: {} if is_late else {"rng": make()}, lambda box: draw(vars(box).setdefault("rng", make()))
    )
    first, second = ([draw(box.rng) for _ in range(3)] for box in boxes)
    assert first == second


def test_what_was_one_object_is_one_and_what_was_two_is_two():
    def setup():
        shared, weight = [0], torch.zeros(2)
        return dict.fromkeys("abc", shared) | {"weight": weight, "view": weight[:1], "old": weight.detach()}

    def change(box):
        box.a.append(box)
        box.c, box.old = [7], torch.full((2,), 5.0)
        box.d, box.phase = {"c": box.c}, box.hot
        box.weight += 1
        del box.b

    _, box = resumed(setup, change)
    assert box.a == [0, box]
    assert box.d["c"] is box.c == [7]
    assert (box.weight.add_(1).tolist(), box.view.tolist(), box.old.tolist()) == ([2, 2], [2], [5, 5])
    assert box.phase == box.hot
    assert not hasattr(box, "b")


def test_a_module_keeps_all_that_its_state_dict_omits():
    def setup():
        module = nn.Sequential(nn.LazyLinear(2), nn.LSTM(2, 2))
        module.register_buffer("queue", torch.zeros(1), persistent=False)
        return {"module": module}

    def change(box):
        box.module(torch.ones(1, 3))[0].sum().backward()
        box.module.eval().requires_grad_(False)
        box.module.queue, box.module.calls = torch.ones(4), 3

    saved, restored = (box.module for box in resumed(setup, change))
    assert (restored.queue.tolist(), restored.calls, restored.training) == ([1] * 4, 3, False)
    assert not restored[0].weight.requires_grad
    assert torch.equal(restored[0].weight.grad, saved[0].weight.grad)
    assert torch.equal(restored(torch.ones(1, 3))[0], saved(torch.ones(1, 3))[0])


def test_a_closures_variables_and_an_objects_own_state_dict():
    class Own:
        def __init__(self):
            self.seen, self.endless = [], itertools.count()

        def state_dict(self):
            return {"seen": self.seen}

        def load_state_dict(self, state):
            self.seen.clear()
            self.seen += state["seen"]

    def setup():
        count = 0

        def tick():
            nonlocal count
            return (count := count + 1)

        return {"tick": tick, "own": Own()}

    _, box = resumed(setup, lambda box: box.own.seen.append(box.tick()))
    assert (box.tick(), box.own.seen) == (2, [1])


def test_a_checkpoint_cannot_conjure_up_an_object_that_acts_on_the_system():
    with pytest.raises(UserError, match="does not define"):
        kinds.find_class(kinds.name_of(tempfile.TemporaryDirectory))


@pytest.fixture
def run(toy_root, quick_reports):
    options = {"benchmark": "toy", "model": "mlp", "resolution": 4, "batch_size": 8, "select": "last"}
    return partial(train, preset="quick", root=toy_root, steps=8, eval_every=8, **options)


@pytest.mark.parametrize(
    ("make", "when"),
    [
        (lambda: (n for n in range(9)), "setup"),
        (Path(__file__).open, "setup"),
        (itertools.count, 0),
        (lambda: iter([1]), 5),
    ],
)
def test_what_cannot_be_restored_is_refused_at_once_by_its_name(run, make, when):
    steps, source = [], make()

    class Keeper(Method):
        def setup(self):
            if when == "setup":
                self.parts = {"a": [Box(source=source)]}

        def step(self, batch):
            steps.append(batch.step)
            if batch.step == when:
                self.parts = {"a": [Box(source=source)]}
            return super().step(batch)

    with pytest.raises(UserError, match=r"self\.parts\['a'\]\[0\]\.source is a"):
        run(Keeper)
    assert len(steps) == (0 if when == "setup" else when + 1)
    assert run(type("Forgetter", (Keeper,), {"not_saved": ("parts",)})).selected_step == 8
    getattr(source, "close", int)()


def test_a_function_made_during_training_is_refused():
    with pytest.raises(UserError, match=r"self\.loss is a function made during training"):
        resumed(dict, lambda box: setattr(box, "loss", lambda: 0))


def test_every_optimiser_gets_the_schedule_unless_it_is_marked(run):
    rates = []

    class Several(Method):
        def setup(self):
            self.made = [torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=3e-4) for _ in range(3)]
            self.made = [self.made[0], {"box": Box(inner=self.made[1])}, unscheduled(self.made[2])]

        def step(self, batch):
            optimizers = [self.optimizer, self.made[0], self.made[1]["box"].inner, self.made[2]]
            rates.append([optimizer.param_groups[0]["lr"] for optimizer in optimizers])
            return super().step(batch)

    run(Several, lr=3e-4)
    cosine = 3e-4 * (1 + np.cos(np.pi * np.arange(8) / 8)) / 2
    np.testing.assert_allclose(rates, np.column_stack([cosine, cosine, cosine, np.full(8, 3e-4)]))


class Latecomer(Method):
    """It makes networks and an optimiser as it trains, and its sampler draws from its own generator."""

    def setup(self):
        self.rng, self.recent = np.random.default_rng(0), deque(maxlen=3)

    def sampler(self):
        return lambda _: (self.rng.integers(len(self.data), size=8) for _ in itertools.count())

    def step(self, batch):
        if batch.step == 0:
            self.teacher = copy.deepcopy(self.model)
            self.filter = nn.Conv2d(3, 3, 3, padding=1).to(memory_format=torch.channels_last)
            self.late = [self.context.new_optimizer(self.filter)]
        self.recent.append(batch)
        images = self.filter(self.recent[0].images)
        return descend(
            (self.model(images) + self.teacher(images)).square().mean(), self.optimizer, *self.late
        )


def test_a_run_resumes_with_networks_and_optimisers_made_during_training(run, monkeypatch):
    unbroken, save = run(Latecomer, out="unbroken"), checkpoint.save

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "save", save_and_die)
    for _ in range(5):  # It is killed at steps 1, 2, 4 and 8.
        with suppress(KeyboardInterrupt):
            run(Latecomer, out="resumed")
    for file in ("model.safetensors", "metrics.csv"):
        assert Path("resumed", file).read_bytes() == Path(unbroken.folder, file).read_bytes()
