"""Run by `python -m benchmarks.gpu`, which can also rehearse them on a CPU. They need no real data."""

import copy
import os
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch

from multiceleba import MultiCelebA
from reference_training import curvature, load_model, methods, train
from reference_training.config.resolve import resolve
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware
from reference_training.weighting.calls import Aside
from reference_training.weighting.losses import GroupLosses
from reference_training.weighting.slopes import Slopes, whole_gradient
from tests.brief_settings import BRIEF

DEVICE = os.environ.get("MULTICELEBA_TEST_DEVICE", "cuda")
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="torch sees no GPU"),
    pytest.mark.filterwarnings("ignore:::torch", "ignore::DeprecationWarning"),
]
SMALL = {"benchmark": "toy", "pretrained": False, "resolution": 64, "batch_size": 64}
SMALL |= {"model": "mlp", "resolution": 16} if DEVICE == "cpu" else {}
VARIANTS = [(name, {}) for name in methods.summaries()]
VARIANTS += [("moo", {"rule": "gradnorm"}), ("moo", {"rule": "moco"}), ("lisa", {"mixing": "cutmix"})]


ON_FEATURES = [name for name in methods.summaries() if not methods.find(name).needs_pixels]


@contextmanager
def never_waiting():
    set_mode = torch.cuda.set_sync_debug_mode if DEVICE == "cuda" else str
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


def started(toy, name, precision="auto", **settings):
    config, method = resolve(methods.find(name), "quick", SMALL | BRIEF.get(name, {}) | settings)
    hardware = Hardware.choose(DEVICE, precision, compile=False, steps=1)
    method.start(Context.open(toy, config, hardware, method.labelled_splits()))
    return method


def test_loader_is_within_one_grey_level_of_the_cpu(toy_root):
    data = MultiCelebA(toy_root, "val", benchmark="toy")
    (on_cpu, *_), (on_gpu, targets, meta) = (next(iter(data.loader(64, device=d))) for d in ("cpu", DEVICE))
    assert {on_gpu.device.type, targets.device.type, meta.group.device.type} == {DEVICE}
    grey_levels = (on_gpu.cpu() - on_cpu).abs() * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1) * 255
    assert grey_levels.max() <= 1.01


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_a_step_never_waits_for_the_device(toy, name, settings):
    method = started(toy, name, **settings)
    for stage in (stage for stage in method.stages() if stage.steps):
        batches, take = stage.sampler(np.random.default_rng(0)), stage.step or method.step
        take(method.data.batch(next(batches), 0))
        method.context.val.batch(np.zeros(1, int), 0)  # Decoding on first use may wait.
        with never_waiting():
            losses = [take(method.data.batch(rows, step)) for step, rows in enumerate(islice(batches, 11), 1)]
        assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize(
    ("precision", "compile", "tolerance"),
    [("float32", False, 0.02), ("bfloat16", False, 0.2), ("bfloat16", DEVICE == "cuda", 0.2)],
)
def test_forward_mode_matches_per_group_gradients(toy, precision, compile, tolerance):
    torch.manual_seed(0)
    method = started(toy, "moo", precision)
    batch = method.data.batch(next(method.sampler()(np.random.default_rng(0))), 0)
    labels = (batch.targets, method.groups.of(batch), 4, "sum")
    exact = copy.deepcopy(method.model).double()
    exact.mixed_precision = False
    gradients = GroupLosses(exact, batch.images.double(), *labels).gradients()
    expected = gradients @ gradients.mean(dim=0)

    losses = GroupLosses(method.model, batch.images, *labels)
    losses.values.mean().backward()
    model, slopes = Aside(method.model), Slopes(compile)
    found = slopes.along(whole_gradient(model.trained()), model, losses.parts, losses.means)
    assert slopes.forward_mode
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(("name", "settings"), [*VARIANTS, ("moo", {"rule": "mgda"})])
def test_every_method_trains_and_loads_on_the_cpu(toy_root, name, settings):
    check_run(toy_root, name, "quick", settings)


@pytest.mark.parametrize("name", ON_FEATURES)
def test_every_head_on_cached_features_trains_and_loads_on_the_cpu(toy_root, name):
    check_run(toy_root, name, "features", {})


@pytest.mark.parametrize("select", ["worst", "inferred"])
def test_a_run_that_validates_on_a_draw_has_snapshots_with_a_curvature(toy_root, select):
    run = check_run(toy_root, "moo", "quick", {"eval_images": 40, "select": select, "snapshots": True})
    on_cpu, here = (curvature(run, images=16, root=toy_root, device=device) for device in ("cpu", DEVICE))
    assert here["squared_gradient"].tolist() == pytest.approx(on_cpu["squared_gradient"].tolist(), rel=0.1)


def check_run(toy_root, name, preset, settings):
    settings = SMALL | BRIEF.get(name, {}) | settings
    run = train(name, preset, root=toy_root, device=DEVICE, steps=12, eval_every=12, **settings)
    test = MultiCelebA(toy_root, "test", benchmark="toy")
    written = pd.read_csv(f"{run.folder}/predictions-test.csv")["prediction"]
    by_cell = (written == test.metadata["target"]).groupby(test.metadata["cell"]).mean()
    assert run.test["unbiased"] == pytest.approx(100 * by_cell.mean())

    with torch.no_grad():
        logits = load_model(run.folder)(next(iter(test.loader(len(test), size=SMALL["resolution"])))[0])
    # The GPU predicted in bfloat16, so it may differ from the CPU on close calls, and only on those.
    shortfall = logits.amax(dim=1) - logits[range(len(test)), written.tolist()]
    assert logits.isfinite().all()
    assert shortfall.max() <= 0.05 + 0.1 * logits.abs().max()
    return run


def test_streaming_gives_the_batches_that_resident_data_does(toy, monkeypatch):
    rows = np.array([5, 3, 5, 900])
    resident = started(toy, "erm", flip=False, shift=0).data.batch(rows, 0).images
    monkeypatch.setattr("multiceleba.loading.source.has_room_for", lambda size, device: False)
    assert torch.equal(started(toy, "erm", flip=False, shift=0).data.batch(rows, 0).images, resident)
