"""Reads tests/expected/methods: what each method's reference code computes on a tiny problem."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.training.rig import tiny_backbone


def each_case(name):
    """Run a test once for each of the file's cases, which has `settings`, `inputs` and `expected`."""
    cases = json.loads((Path(__file__).parents[1] / "expected/methods" / f"{name}.json").read_text())["cases"]
    return pytest.mark.parametrize("case", [SimpleNamespace(**c) for c in cases.values()], ids=list(cases))


def start(rig, kind, case, **changes):
    """The method on the case's data and settings, with the files' small network."""
    data = {key: case.inputs[key] for key in ("x", "y", "biases") if key in case.inputs}
    return rig.start(kind, **data | {"backbone": lambda name: tiny_backbone()} | case.settings | changes)


def tensors(backbone, head=None):
    """A network's live tensors, under the files' names."""
    _, linear, norm, _ = backbone
    named = {"w1": linear.weight, "gain": norm.weight, "offset": norm.bias}
    named |= {"running_mean": norm.running_mean, "running_var": norm.running_var}
    return named | ({"w2": head.weight, "b2": head.bias} if head else {})


def network(model):
    return tensors(model.backbone, model.head)


@torch.no_grad()
def load(named, values):
    """Set those of the (nested) tensors that `values` names, and return them all."""
    for name, value in values.items():
        if isinstance(value, dict):
            load(named[name], value)
        else:
            named[name].copy_(torch.tensor(value))
    return named


def without_statistics(values):
    """For methods whose batch norm sees the authors' batches in another order, or less often."""
    if not isinstance(values, dict):
        return values
    return {key: without_statistics(value) for key, value in values.items() if "running" not in key}
