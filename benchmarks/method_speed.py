"""Each method's step against ERM's: ResNet-18 at 112 pixels, batch 64, on generated images.

python -m benchmarks.method_speed
"""

import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from benchmarks.generated import NAME, build_generated
from multiceleba._util import process
from multiceleba.benchmark import store
from reference_training import methods
from reference_training.config.resolve import resolve
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware


def started(name, preset, root=None, **settings):
    config, method = resolve(methods.find(name), preset, {"pretrained": False} | settings)
    hardware = Hardware.choose(None, config.precision, compile=False, steps=0)
    method.start(Context.open(store.load(config.benchmark, root), config, hardware, method.labelled_splits()))
    process.ours.set(True)  # as in a command
    hardware.tune_process(method.context.batch_pixels)
    return method


def step_seconds(name, root):
    """Of the last stage that has steps, late in it. Earlier stages are skipped."""
    method = started(name, "quick", root, benchmark=NAME, batch_size=64)
    stage = [stage for stage in method.stages() if stage.steps][-1]
    batches, clock = enumerate(stage.sampler(np.random.default_rng(0)), stage.steps - 20), []
    if hasattr(method, "weighting"):
        method.weighting.steps_per_epoch = None
    for count in (2, getattr(method, "update_period", 3)):
        for step, rows in islice(batches, count):
            (stage.step or method.step)(method.data.batch(rows, step))
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        clock.append(time.perf_counter())
    return (clock[1] - clock[0]) / count


def main():
    with tempfile.TemporaryDirectory() as folder:
        build_generated(Path(folder), (64, 64, 64))
        seconds = {name: step_seconds(name, folder) for name in ["erm", *methods.summaries()]}
    rows = [[name, f"{1000 * took:.0f}", f"{took / seconds['erm']:.2f}"] for name, took in seconds.items()]
    print(tabulate(sorted(rows, key=lambda row: float(row[2])), ["method", "ms", "against ERM"], "github"))


if __name__ == "__main__":
    main()
