"""How often the 95% intervals hold the truth, on simulated test splits: python -m benchmarks.coverage

Each scenario fixes who has how many images in which cell, and two methods' true accuracy in every cell.
Each trial draws new people and new errors.
"""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
import pandas as pd
import tyro

from multiceleba._util.text import table
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.record import Attribute, Record
from multiceleba.scoring.estimates import Estimator
from multiceleba.scoring.metrics import cluster_weights, defined_weights, metric_value

SIZES = {
    "1 each": [1] * 8,
    "3 each": [3] * 8,
    "12 each": [12] * 8,
    "1 and 2 beside 100": [100] * 6 + [1, 2],
    "5 and 10 beside 100": [100] * 6 + [5, 10],
    "the sample's": [522, 1455, 930, 393, 154, 347, 1121, 272],
    "400 cells of 1 to 4": [1, 2, 3, 4] * 100,
}
PEOPLE = ("unknown", "5 in all", "one a cell", "unequal", "unequal, opposed")
ACCURACIES = {
    "50 against 50": ([0.5] * 8, [0.5] * 8),
    "99 against 96": ([0.99] * 8, [0.96] * 8),
    "equal worst": ([0.8] * 8, [0.97] * 6 + [0.8, 0.97]),
    "poor small cells": ([0.99] * 6 + [0.5, 0.7], [0.9] * 6 + [0.9, 0.2]),
}


@dataclass(frozen=True)
class Scenario:
    sizes: str
    people: str
    accuracies: str
    runs: int = 1
    agreement: float = 0.5
    """The chance that a run shares its luck with the other runs, of both methods."""

    @cached_property
    def split(self) -> Split:
        """Two biases of two values each, and a clustering that cuts across the cells."""
        sizes, rng = SIZES[self.sizes], np.random.default_rng(0)
        groups, targets = np.divmod(cells := np.repeat(np.arange(len(sizes)), sizes), len(sizes) // 4)
        rows = pd.DataFrame({"target": targets, "label:a": groups // 2, "label:b": groups % 2})
        rows["cluster"] = rng.integers(3, size=len(rows))
        if self.people != "unknown":
            photos = rng.lognormal(0, 1.2, max(len(rows) // 6, 2))
            rows["person"] = {"5 in all": rng.integers(5, size=len(rows)), "one a cell": cells}.get(
                self.people, rng.choice(len(photos), len(rows), p=photos / photos.sum())
            )
        rows = pd.concat([rows.assign(split=split) for split in range(3)], ignore_index=True)
        target = Attribute("y", "y", tuple(map(str, range(len(sizes) // 4))))
        biases = tuple(Attribute(name, name, ("0", "1"), (0,) * len(target.values)) for name in "ab")
        record = Record("simulated", target, biases, ("a", "b"), clusterings=("cluster",))
        rows = rows.assign(image_id=rows.index.astype(str), available=True)
        return Benchmark.assemble(record, rows).split("test")

    def draw(self, accuracies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The hits of these methods' runs. Four in five of a person's photos share that person's luck."""
        split = self.split
        people = np.arange(len(split)) if split.people is None else split.people

        def luck(count: int) -> np.ndarray:
            shape = (len(accuracies), self.runs, count)
            return np.where(rng.random(shape) < self.agreement, rng.random(count), rng.random(shape))

        personal = luck(people.max() + 1)[..., people]
        if "opposed" in self.people:  # Someone who always looks like one class.
            personal = np.where(split.targets % 2, personal, 1 - personal)
        lucks = np.where(rng.random(len(split)) < 0.8, personal, luck(len(split)))
        return lucks < accuracies[:, None, split.cells]

    def coverage(self, trials: int) -> dict[str, float]:
        """In percent, for the first method's scores and its leads on the second."""
        split, rng, covered = self.split, np.random.default_rng(trials), Counter[str]()
        accuracies = np.repeat(ACCURACIES[self.accuracies], split.grouping.num_cells // 8, axis=1)
        ours, theirs = (true_metrics(100 * accuracy, split) for accuracy in accuracies)
        cells = {f"cell {cell}": cell for cell in range(split.grouping.num_cells)[-8:]}
        truth = ours | {f"lead in {name}": ours[name] - theirs[name] for name in ours}
        truth |= {name: 100 * accuracies[0, cell] for name, cell in cells.items()}
        estimator = Estimator(split)
        for _ in range(trials):
            hits, rival = self.draw(accuracies, rng)
            found, own = estimator.metrics(hits), estimator.cells(hits)
            found |= {f"lead in {name}": lead for name, lead in estimator.leads(hits, rival).items()}
            found |= {name: own[cell] for name, cell in cells.items()}
            covered.update(name for name, e in found.items() if e.low - 1e-9 <= truth[name] <= e.high + 1e-9)
        return {name: 100 * covered[name] / trials for name in truth}


def true_metrics(accuracy: np.ndarray, split: Split) -> dict[str, float]:
    metrics = {name: float(metric_value(name, weights, accuracy)) for name, weights in defined_weights(split)}
    metrics["accuracy"] = float(accuracy[split.cells].mean())
    for cells, weights in cluster_weights(split):
        metrics["clusters"] = accuracy[split.cells] @ (weights[cells] / np.bincount(cells)[cells])
    return metrics


def scenarios() -> list[Scenario]:
    """Every mix of sizes, people and accuracies. The number of runs and their agreement take turns."""
    mixes = product(SIZES, PEOPLE, ACCURACIES)
    turns = [(1, 0.5), (3, 0.7), (1, 0.97)]
    return [Scenario(*mix, *turns[index % len(turns)]) for index, mix in enumerate(mixes)]


def _kind(name: str) -> str:
    if name.endswith(("unbiased", "worst")):
        return name
    return {"cell": "a cell", "lead": "lead in another metric"}.get(name[:4], "another metric")


def main(trials: int = 150, repeats: int = 2000) -> None:
    """Print the coverage of each kind of interval.

    Args:
        trials: For each scenario.
        repeats: Trials for each kind's hardest scenario. The lowest of many short trials is low by chance.
    """
    with ProcessPoolExecutor() as pool:
        grid = scenarios()
        found = pd.DataFrame(pool.map(partial(Scenario.coverage, trials=trials), grid)).T
        kinds = dict(list(found.groupby(_kind, sort=False)))
        hardest = [grid[own.min().argmin()] for own in kinds.values()]
        repeated = list(pool.map(partial(Scenario.coverage, trials=repeats), hardest))
    rows = []
    for kind, own in kinds.items():
        lowest, position = min(
            (again[name], i) for i, again in enumerate(repeated) for name in again if _kind(name) == kind
        )
        rows.append([kind, f"{own.mean(axis=None):.1f}", f"{lowest:.1f}", hardest[position]])
    print(table(["interval", "mean", "lowest", "in the scenario"], rows, numbers=(1, 2)))


if __name__ == "__main__":
    tyro.cli(main)
