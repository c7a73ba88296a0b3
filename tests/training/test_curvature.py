"""The loss's curvature along training, against exact Hessians."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from multiceleba import MultiCelebA, UserError
from reference_training import curvature, load_model, train
from reference_training.parts.hessian import curvature_of

pytestmark = pytest.mark.usefixtures("quick_reports")


def tiny():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3), nn.Tanh())


def exact(model, loss_of, images):
    """The Hessian's trace, and the gradient's squared norm."""
    names, weights = zip(*model.named_parameters(), strict=True)

    def loss(flat):
        parts = map(
            torch.Tensor.view_as, flat.split([weight.numel() for weight in weights]), weights, strict=True
        )
        return loss_of(torch.func.functional_call(model, dict(zip(names, parts, strict=True)), images))

    flat = nn.utils.parameters_to_vector(weights).detach()
    gradient = torch.autograd.functional.jacobian(loss, flat)
    return torch.autograd.functional.hessian(loss, flat).trace().item(), gradient.square().sum().item()


def test_a_diagonal_hessians_trace_is_exact_and_an_unused_weight_adds_nothing():
    weight, unused = torch.tensor([1.0, 2.0], requires_grad=True), torch.ones(3, requires_grad=True)
    found = curvature_of([weight[0] ** 4, 5 * weight[1] ** 2], [weight, unused], probes=2)
    assert (found.trace, found.trace_error, found.squared_gradient) == (12 + 10, 0, 4**2 + 20**2)


def test_a_runs_curve_is_that_of_its_own_weighted_loss(tiny_root):
    settings = {"resolution": 8, "steps": 4, "eval_every": 4, "batch_size": 32, "update_period": 1}
    run = train(
        "moo", "quick", root=tiny_root, benchmark="toy", model=tiny, snapshots=True, weight_lr=1, **settings
    )
    table = curvature({"MOO": run}, "curves.png", images=10**4, probes=300, root=tiny_root, model=tiny)
    assert table["step"].tolist() == [1, 2, 4]
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")

    data = MultiCelebA(tiny_root, "train", benchmark="toy")
    images, targets, _ = next(iter(data.loader(len(data), size=8, shuffle=False)))
    last, groups = pd.read_csv(Path(run, "metrics.csv")).iloc[-1], data.metadata["group"]
    assert np.ptp([last[f"weight {name}"] for name in set(groups)]) > 0.05
    shares = torch.tensor([last[f"weight {name}"] / (groups == name).sum() for name in groups]).float()
    model = load_model(Path(run, "snapshots", "step-4.safetensors"), model=tiny)
    trace, squared = exact(
        model, lambda logits: F.cross_entropy(logits, targets, reduction="none") @ shares, images
    )
    found = table.iloc[-1]
    assert found["squared_gradient"] == pytest.approx(squared, rel=1e-3)
    assert abs(found["trace"] - trace) < 3 * found["trace_error"] < 0.3 * abs(trace)


def test_a_run_without_snapshots_is_refused(tiny_root):
    run = train("erm", "quick", root=tiny_root, benchmark="toy", model="mlp", resolution=4, steps=1)
    with pytest.raises(UserError, match="Train with --snapshots"):
        curvature([run], root=tiny_root)
