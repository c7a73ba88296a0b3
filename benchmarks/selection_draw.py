"""What validating on a draw costs in the choice of a checkpoint, in simulated runs of `quick` at full size.

python -m benchmarks.selection_draw

Each run has known accuracies in MultiCelebA's eight cells. They rise, wander and, in half of the runs, drift
towards the shortcuts. Neighbouring checkpoints err on similar images, the more so as training ends.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
import tyro
from scipy.special import ndtri

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record
from reference_training.config.schema import PRESETS, Config
from reference_training.engine.checkpoint import Progress
from reference_training.engine.validation import Validation

CELLS = np.repeat(range(8), (1996, 5028, 3817, 1253, 542, 1401, 4586, 1244))
TIMES = np.array([5, 10, 20, *range(40, 401, 40)])[:, None] / 400


def validation_split():
    y, values = CELLS % 2, ("0", "1")
    a, b = (Attribute(name, name, values, (0, 1)) for name in "ab")
    table = pd.DataFrame({"target": y, a.column: y ^ CELLS >> 2, b.column: y ^ CELLS >> 1 & 1})
    record = Record("simulated", Attribute("y", "y", values), (a, b), ("a", "b"))
    return Benchmark(record, table.assign(split=1, available=True)).split("val")


def simulated_run(rng):
    """Each checkpoint's true accuracy by cell, and whether it gets each validation image right."""
    skill = rng.uniform(22, 35) * (1 - np.exp(-TIMES / rng.uniform(0.05, 0.3)))
    lean = (rng.uniform(-3, 5) + rng.integers(2) * rng.uniform(5, 30) * TIMES) * np.repeat([1, 0, 0, -1], 2)
    wander = rng.normal(0, 3, TIMES.shape) * np.tile([1, -1], 4) + rng.normal(0, 1.5, lean.shape)
    accuracy = np.clip(50 + skill + lean + rng.normal(0, 2, 8) + (1.1 - TIMES) * wander, 2, 98)
    hardness = rng.normal(size=(len(TIMES), len(CELLS)))
    for place, kept in enumerate(0.8 + 0.19 * TIMES[1:], 1):
        hardness[place] = kept * hardness[place - 1] + np.sqrt(1 - kept**2) * hardness[place]
    return accuracy, hardness < ndtri(accuracy / 100)[:, CELLS]


def choose(val, hits, eval_images, seed):
    """The trainer's own choice, and the images that the other checkpoints saw."""
    model, progress, seen = torch.nn.Module(), Progress(), np.zeros(len(hits), int)
    model.register_buffer("place", torch.tensor(0))

    def outputs(model, rows, **_):
        seen[int(model.place)] += len(rows)
        return torch.eye(2)[val.targets[rows] ^ ~hits[int(model.place), rows] & 1]

    config = Config(seed=seed, eval_images=eval_images)
    validation = Validation(
        SimpleNamespace(config=config, val=SimpleNamespace(outputs=outputs, num_classes=2)), val
    )
    validation.prepare(None)
    for place in range(len(hits)):
        model.place.fill_(place)
        validation.consider(model, progress)
    validation.conclude(model, progress)
    return int(model.place), seen.sum() - len(val)


def simulate(runs):
    val, rng, rows = validation_split(), np.random.default_rng(0), []
    for seed in range(runs):
        (accuracy, hits), row = simulated_run(rng), {}
        for name, eval_images in {"whole": None, "draw": PRESETS["quick"]["eval_images"]}.items():
            winner, images = choose(val, hits, eval_images, seed)
            found = {"worst": accuracy[winner].min(), "unbiased": accuracy[winner].mean(), "images": images}
            row |= {f"{name}: {key}": value for key, value in found.items()}
        rows.append(row)
    return pd.DataFrame(rows)


def main(runs: int = 300):
    table = simulate(runs)
    for metric in ("worst", "unbiased"):
        table[f"draw less whole: {metric}"] = table[f"draw: {metric}"] - table[f"whole: {metric}"]
    print(table.agg(["mean", "sem"]).T.round(2))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
