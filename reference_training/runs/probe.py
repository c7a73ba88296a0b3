"""The preference probe (the paper's A.2.1): train where all cues agree, and see which is learnt."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from multiceleba._util.errors import UserError, counted
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.splits import SPLITS
from multiceleba.shortcuts.cues import Preference
from reference_training.config.resolve import resolve
from reference_training.engine.checkpoint import Progress
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware
from reference_training.engine.loop import Loop
from reference_training.engine.method import Method

_IMAGES_PER_VALIDATION_CELL = 400


@dataclass
class Probe(Method):
    """Plain SGD without augmentation, as the paper trains."""

    presets = {
        "quick": {
            "optimizer": "sgd",
            "lr": 1e-3,
            "weight_decay": 1e-4,
            "schedule": "constant",
            "averaging": 0.0,
            "flip": False,
            "shift": 0,
            "steps": 100,
            "eval_every": 20,
            "eval_images": None,
            "select": "last",
        }
    }


def run_probe(benchmark: Benchmark, device: str | None = None, **settings: Any) -> Preference:
    """Score the cues on validation throughout training. `settings` override those of the quick preset."""
    config, method = resolve(Probe, "quick", settings)
    _require_every_cell(benchmark.split("val", config.biases))
    diagonal = _diagonal(benchmark, config.biases)
    val = diagonal.split("val", config.biases)
    predictions = {}

    def observe(progress: Progress, classes: Any) -> None:
        predictions[progress.total_steps] = classes

    hardware = Hardware.choose(device, config.precision, compile=False, steps=0)
    Loop(method, Context.open(diagonal, config, hardware, method.labelled_splits()), val, observe).fit()
    return Preference.from_predictions(predictions, val)


def _require_every_cell(val: Split) -> None:
    """Otherwise a network that guesses would not score chance on every cue."""
    if len(empty := np.flatnonzero(val.pooled_sizes == 0)):
        raise UserError(
            f"The probe needs every cell of validation, and finds {counted(len(empty), 'empty cell')}, "
            f"such as {val.grouping.pooled.describe(empty.item(0))}. "
            "Use fewer or other biases, or --no-probe."
        )


def _diagonal(benchmark: Benchmark, biases: str | None) -> Benchmark:
    """Only the all-guiding training images, and no more validation images than the curves need."""
    grouping, table = benchmark.grouping(biases), benchmark.table
    cells = grouping.cells_of(table)
    is_train, is_val = (table["split"] == SPLITS.index(name) for name in ("train", "val"))
    guiding = is_train & table["available"] & (grouping.groups_of(cells) == 0)
    if len(np.unique(cells[guiding])) < grouping.num_classes:
        raise UserError(
            "A class has no training image that is known to be guiding in every bias, so there is nothing "
            "to probe. Pass --no-probe."
        )
    # At random, since the first by name may show few people.
    shuffled = table[is_val & table["available"] & (cells != UNKNOWN)].sample(frac=1, random_state=0)
    judged = shuffled.groupby(grouping.cells_of(shuffled)).head(_IMAGES_PER_VALIDATION_CELL).index
    return replace(benchmark, table=table.assign(available=guiding | table.index.isin(judged)))
