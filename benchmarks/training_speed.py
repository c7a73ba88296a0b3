"""MOO's training speed against the plain baseline: ResNet-18 at 224 pixels, on generated images.

python -m benchmarks.training_speed [--device cuda]
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.generated import NAME, build_generated
from benchmarks.plain import CORES, plain_moo_steps
from multiceleba._util import process
from multiceleba.benchmark import store
from reference_training.config.resolve import resolve
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware
from reference_training.methods.moo import MOO

FOUR_GROUPS, SIXTEEN_GROUPS = "gender,age", "gender,age,mouth,smiling"


def our_steps(root, batch_size, device, precision, biases):
    settings = {"batch_size": batch_size, "biases": biases, "pretrained": False}
    config, method = resolve(MOO, "paper", settings)
    hardware = Hardware.choose(device, precision, compile=None, steps=7860)
    process.ours.set(True)  # as in a command
    hardware.tune_process(batch_size * 224**2)
    context = Context.open(store.load(NAME, root), config, hardware, method.labelled_splits())
    method.start(context)
    method.weighting.steps_per_epoch = None  # Exactly one update in ten steps, as in the baseline.
    for step, rows in enumerate(method.sampler()(np.random.default_rng(0))):
        yield method.step(context.train.batch(rows, step))


def plain_steps(root, batch_size, device):
    (root / "unpacked").mkdir(exist_ok=True)
    return plain_moo_steps(store.load(NAME, root).split("train"), root / "unpacked", batch_size, device)


def images_per_second(steps, root, batch_size, device, *options):
    """Over whole update periods, after a warm-up that on a GPU also drains the workers' head start."""
    warm_up, timed = (40, 100) if device == "cuda" else (2, 10)
    running = steps(root, batch_size, device, *options)
    clock = []
    for length in (warm_up, timed):
        for _ in islice(running, length):
            pass
        if device == "cuda":
            torch.cuda.synchronize()
        clock.append(time.perf_counter())
    return timed * batch_size / (clock[1] - clock[0])


def compare(root, device, batch_size=None):
    """Each contender has a process of its own, since ours tunes the allocator."""
    batch_size = batch_size or (512 if device == "cuda" else 64)

    def measure(label, steps, *options):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            speed = pool.submit(images_per_second, steps, root, batch_size, device, *options).result()
        print(f"{label:32}{speed:10,.1f} images/s", flush=True)
        return speed

    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"{name}, {CORES} cores, torch {torch.__version__}, batch {batch_size}", flush=True)
    plain = measure("plain, float32", plain_steps)
    ours = measure("ours, bfloat16", our_steps, "bfloat16", FOUR_GROUPS)
    sixteen = measure("ours, bfloat16, 16 groups", our_steps, "bfloat16", SIXTEEN_GROUPS)
    print(f"bfloat16 against plain: {ours / plain:.2f}x\ncost of 16 groups against 4: {ours / sixteen:.2f}x")
    if device == "cpu":
        single = measure("ours, float32", our_steps, "float32", FOUR_GROUPS)
        print(f"float32 against plain: {single / plain:.2f}x")


def main(device: str = "cpu"):
    with tempfile.TemporaryDirectory() as folder:
        build_generated(Path(folder), *([] if device == "cuda" else [(2048, 1024, 1024)]))
        compare(Path(folder), device)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
