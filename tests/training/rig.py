"""Runs a method's real stages and steps on tiny arrays, in place of images and large networks.

This is the one place where the tests of methods reach into the trainer.
"""

from itertools import islice
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from torch import nn

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record
from reference_training.config.resolve import resolve
from reference_training.data.split import Batch
from reference_training.data.views import Views
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware
from reference_training.networks import classifier as models

PLAIN_SGD = {"optimizer": "sgd", "lr": 0.1, "momentum": 0, "weight_decay": 0, "schedule": "constant"}


class Unchanged(nn.Module):
    """A backbone whose inputs are its features."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(()))

    def forward(self, inputs):
        return inputs


class Rig:
    def __init__(self, monkeypatch):
        self._patch = monkeypatch.setattr

    def start(self, kind, y, biases=None, x=None, val=None, backbone=None, **settings):
        """Start a method on classes `y`, a list for each bias, and inputs `x`. Value k guides class k.

        `val` is a dict of the same three. `backbone` makes a network and its width from a model's name. By
        default, the inputs are the features.
        """
        parts = [{"y": y, "biases": [y] if biases is None else biases, "x": x}, *([val] if val else [])]
        values = tuple(map(str, range(max(2, np.max(y) + 1))))
        names = tuple(f"b{i}" for i in range(len(parts[0]["biases"])))
        attributes = tuple(Attribute(name, name, values, tuple(range(len(values)))) for name in names)
        labels = np.hstack([[[i] * len(p["y"]), p["y"], *p["biases"]] for i, p in enumerate(parts)])
        table = pd.DataFrame(labels.T, columns=["split", "target", *(a.column for a in attributes)])
        table = table.assign(image_id=table.index.astype(str), available=True)
        record = Record("labels", Attribute("y", "y", values), attributes, names)
        backbone = backbone or (lambda name: (Unchanged(), 2 if x is None else len(x[0])))
        self._patch(models, "make_backbone", lambda name, *_: backbone(name))
        config, method = resolve(kind, "paper", settings)
        context = Context.open(
            Benchmark(record, table), config, Hardware(torch.device("cpu")), method.labelled_splits()
        )
        for examples, part in zip((context.train, context.val), parts, strict=False):
            if part["x"] is not None:
                inputs = torch.as_tensor(part["x"], dtype=torch.get_default_dtype())
                examples._inputs = SimpleNamespace(fetch=lambda rows, inputs=inputs, **_: inputs[rows])
        torch.manual_seed(0)
        method.start(context)
        return method

    @staticmethod
    def start_on(kind, benchmark, **settings):
        """Start a method on a whole benchmark, with its images and a real network."""
        config, method = resolve(kind, "quick", settings)
        method.start(Context.open(benchmark, config, Hardware(torch.device("cpu")), method.labelled_splits()))
        return method

    @staticmethod
    def step(method, rows, step=0, stage=None, images=None):
        """One training step on these rows, as the loop takes it. Returns the loss."""
        batch = method.data.batch(np.asarray(rows), step)
        if images is not None:
            batch = Batch(images, batch.targets, batch.rows, step)
        return ((stage and stage.step) or method.step)(batch).item()

    def train(self, method, batches, stage=None):
        return [self.step(method, rows, step, stage) for step, rows in enumerate(batches)]

    @staticmethod
    def drawn(sampler, count):
        return np.array(list(islice(sampler(np.random.default_rng(0)), count)))

    @staticmethod
    def set_frequency(method, frequency):
        """As on a partial benchmark: how many of the full one's images each row stands for."""
        method.data._frequency = frequency

    def give_views(self, views):
        self.give(Views, "two_views", map(torch.as_tensor, views))

    def give(self, owner, name, results):
        """Make a function, most often a random one, return these in turn."""
        results = iter(results)
        self._patch(owner, name, lambda *_, **__: next(results))

    def watch(self, owner, name, note=lambda result, *arguments: result):
        """A list that gains a note of each call."""
        notes, real = [], getattr(owner, name)

        def watched(*arguments, **options):
            result = real(*arguments, **options)
            notes.append(note(result, *arguments))
            return result

        self._patch(owner, name, watched)
        return notes

    def watch_minimised(self):
        """Every value that is differentiated for an update, in order."""
        return self.watch(torch.Tensor, "backward", lambda _, loss: loss.item())


def tiny_backbone(inputs=4, width=6):
    layers = nn.Flatten(), nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width), nn.Tanh()
    return nn.Sequential(*layers), width


def identity_head(model):
    """With the default backbone, the inputs are then the logits."""
    classes, width = model.head.weight.shape
    model.head.load_state_dict({"weight": torch.eye(classes, width), "bias": torch.zeros(classes)})


def cells(*sizes):
    """Classes and one bias that give the cells G0, G1, C0, C1 these sizes."""
    cell = np.repeat(range(len(sizes)), sizes)
    return cell % 2, [cell % 2 ^ cell // 2]


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.detach().numpy() if isinstance(value, torch.Tensor) else value


def close(actual, wanted, tolerance=1e-5, where=""):
    """Equal to that tolerance. Dicts must have the same keys, and arrays the same shape."""
    if isinstance(wanted, dict):
        assert actual.keys() == wanted.keys(), where
        for key in wanted:
            close(actual[key], wanted[key], tolerance, f"{where} {key}")
        return
    actual, wanted = (np.array(plain(value), dtype=float) for value in (actual, wanted))
    assert actual.shape == wanted.shape, where
    np.testing.assert_allclose(actual, wanted, tolerance, tolerance, equal_nan=False, err_msg=where)
