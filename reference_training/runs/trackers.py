"""Passing a run's history on, to TensorBoard, W&B, MLflow or a function."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

lazy import mlflow
lazy import wandb
lazy from torch.utils.tensorboard import SummaryWriter

from multiceleba._util.errors import UserError, unknown_name
from multiceleba._util.files import from_json, to_json, write_atomically
from multiceleba._util.names import listed
from reference_training.runs.folder import RunFolder

Row = dict[str, float]
Write = Callable[[Row], object]
Log = str | Write | Iterable[str | Write]
"""Names of trackers, and functions that take a row."""


@dataclass
class _Place:
    """Where a tracker has got to, so that a resumed run goes on there."""

    run_id: str | None = None
    rows: int = 0


@dataclass
class _Places:
    by_tracker: dict[str, _Place] = field(default_factory=dict)


def chosen(log: Log) -> dict[str, Write | None]:
    """Each tracker by its name, with the function if it is one. Refuses a library that is not installed."""
    found: dict[str, Write | None] = {}
    for place, item in enumerate([log] if isinstance(log, str) or not isinstance(log, Iterable) else log):
        if callable(item):
            found[f"function {place}"] = item
            continue
        for name in listed(str(item).lower()):
            if name not in _LIBRARIES:
                raise unknown_name("tracker", name, _LIBRARIES)
            if not find_spec(name):
                raise UserError(f'{name} is not installed. Run `pip install ".[{name}]"` in the clone.')
            found[name] = None
    return found


@contextmanager
def tracking(
    trackers: dict[str, Write | None], folder: RunFolder, settings: dict[str, Any]
) -> Iterator[Callable[[list[Row]], None]]:
    """Gives a function that takes all rows so far. Each tracker gets each row once, also across a resume."""
    file = folder.checkpoints / "trackers.json"
    places = from_json(file.read_bytes(), _Places, file) if file.exists() else _Places()
    with ExitStack() as stack:
        writers = []
        for name, function in trackers.items():
            place = places.by_tracker.setdefault(name, _Place())
            write = function or stack.enter_context(_LIBRARIES[name](folder, settings, place))
            writers.append((write, place))

        def send(rows: list[Row]) -> None:
            for write, place in writers:
                for row in rows[place.rows :]:
                    write(dict(row))
                    place.rows += 1
                write_atomically(file, to_json(places))

        yield send


@contextmanager
def _tensorboard(folder: RunFolder, settings: dict[str, Any], place: _Place) -> Iterator[Write]:
    def write(row: Row) -> None:
        step = row.pop("step")
        for name, value in row.items():
            writer.add_scalar(name, value, step)
        writer.flush()

    with SummaryWriter(str(folder.tensorboard)) as writer:
        if not place.rows:
            writer.add_text("settings", "\n".join(f"    {name}: {value}" for name, value in settings.items()))
        yield write


@contextmanager
def _wandb(folder: RunFolder, settings: dict[str, Any], place: _Place) -> Iterator[Write]:
    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "multiceleba"),
            name=os.environ.get("WANDB_NAME", folder.path.name),
            dir=folder.path,
            config=settings,
            id=place.run_id,
            resume="allow" if place.run_id else None,
            reinit="create_new",  # A run that the caller has open is not ours to finish.
        )
    except wandb.Error as error:
        raise UserError(f"W&B cannot start: {error} Run `wandb login`, or set WANDB_MODE=offline.") from None
    place.run_id = run.id
    with run:
        run.define_metric("*", step_metric="step")  # W&B's own counter allows only one row for a step.
        yield run.log


@contextmanager
def _mlflow(folder: RunFolder, settings: dict[str, Any], place: _Place) -> Iterator[Write]:
    def write(row: Row) -> None:
        step = int(row.pop("step"))
        metrics = {re.sub(r"[^\w\-. /]", "_", name): value for name, value in row.items()}
        mlflow.log_metrics(metrics, step, run_id=place.run_id)

    with ExitStack() as stack:
        try:
            name = None if place.run_id else folder.path.name
            run = mlflow.start_run(place.run_id, run_name=name, nested=bool(mlflow.active_run()))
            place.run_id = stack.enter_context(run).info.run_id
            mlflow.log_params(settings)
        except mlflow.MlflowException as error:
            raise UserError(
                f"MLflow cannot start: {error} Set MLFLOW_TRACKING_URI to your server, or for a local "
                "database run `pip install mlflow`."
            ) from None
        yield write


_LIBRARIES = {"tensorboard": _tensorboard, "wandb": _wandb, "mlflow": _mlflow}
