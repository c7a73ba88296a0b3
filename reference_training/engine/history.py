"""What a run reports as it goes: the rows of its history, and a progress bar."""

import math
import sys
from collections.abc import Collection

from torch import Tensor
from tqdm import tqdm

from multiceleba._util.errors import UserError
from reference_training.engine.checkpoint import Progress

Totals = dict[str, tuple[float, int]]
"""Each name's sum and count."""


def totals(logged: list[tuple[str, Tensor | float]]) -> Totals:
    """Without what is not finite, such as the mean over a group that a batch lacks."""
    found: Totals = {}
    for name, value in logged:
        if math.isfinite(number := float(value)):
            _add(found, name, number, 1)
    return found


def add_logged(progress: Progress, logged: Totals, taken: Collection[str]) -> None:
    for name, (total, count) in logged.items():
        if name in taken or name.startswith("weight "):
            raise UserError(
                f"The method logs {name!r}, a name that the run keeps for its own numbers. "
                f"Call it 'train {name}'."
            )
        _add(progress.logged, name, total, count)


def _add(found: Totals, name: str, total: float, count: int) -> None:
    earlier_total, earlier_count = found.get(name, (0.0, 0))
    found[name] = earlier_total + total, earlier_count + count


def add_row(progress: Progress) -> dict[str, float]:
    """With the means since the last one."""
    row: dict[str, float] = {"step": progress.total_steps}
    if progress.loss_steps:
        row["loss"] = progress.loss_sum / progress.loss_steps
    row |= {name: total / count for name, (total, count) in progress.logged.items()}
    progress.loss_sum, progress.loss_steps, progress.logged = 0.0, 0, {}
    progress.history.append(row)
    return row


def progress_bar(stage: int, steps: int, done: int, is_shown: bool) -> tqdm:
    # A cluster job's log gets the time left too, but seldom enough to stay readable.
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=f"stage {stage + 1}" if stage else "training",
        total=steps,
        initial=done,
        unit="step",
        smoothing=0.1,
        mininterval=interval,
        maxinterval=60,
        disable=done == steps or not is_shown,
    )
