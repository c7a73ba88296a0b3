from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.scoring.scores import score
from reference_training.context import Context
from reference_training.examples import Batch
from reference_training.hardware import Hardware
from reference_training.settings import resolve


class Logits(torch.nn.Module):
    """A network whose inputs are its logits."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs):
        return inputs + 0 * self.unused


@pytest.fixture
def start(monkeypatch):
    """Start a method on a training set given as labels alone. Class k is guided by the value k."""

    def started(kind, targets, *biases, model=Logits, **settings):
        values = tuple(map(str, range(max(2, max(targets) + 1))))
        columns = [np.asarray(bias) for bias in biases or [targets]]
        guiding = tuple(range(len(values)))
        attributes = tuple(Attribute(f"b{i}", f"b{i}", values, guiding) for i in range(len(columns)))
        table = pd.DataFrame(
            {"target": targets, **{a.column: c for a, c in zip(attributes, columns, strict=True)}}
        )
        table = table.assign(image_id=table.index.astype(str), split=0, available=True)
        record = Record("labels", Attribute("y", "y", values), attributes, tuple(a.name for a in attributes))
        config, method = resolve(kind, "paper", settings)
        monkeypatch.setattr(Context, "new_model", lambda self, **options: model())
        method.start(Context.open(Benchmark(record, table), config, Hardware(torch.device("cpu")), method))
        return method

    return started


@pytest.fixture
def batch_with_losses():
    """A two-class batch on which `Logits` has the given cross-entropies."""

    def batch(method, rows, losses):
        rows, chances = torch.tensor(rows), (-torch.tensor(losses)).exp()
        targets = method.data.targets[rows]
        second = torch.where(targets == 1, chances, 1 - chances)
        return Batch(torch.stack([1 - second, second], dim=1).log(), targets, rows, 0)

    return batch


@pytest.fixture
def quick_reports(monkeypatch):
    """Plots and intervals would take most of a tiny run's time."""
    monkeypatch.setattr("reference_training.run_folder.RunFolder.write_plots", lambda *arguments: None)
    monkeypatch.setattr("reference_training.training.score", partial(score, resamples=10))
