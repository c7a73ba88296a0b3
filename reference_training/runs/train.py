"""One run from start to finish: settings, the loop, then the test split, once."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, from_json, to_json, write_atomically
from multiceleba._util.names import OFFICIAL
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.predictions.writing import from_logits, predictions_csv
from multiceleba.scoring.metrics import point_metrics
from multiceleba.scoring.report import Report
from multiceleba.scoring.scores import score
from reference_training import methods
from reference_training.config.resolve import plain_settings, resolve
from reference_training.config.schema import MODEL_FILE, Config
from reference_training.engine.checkpoint import Progress
from reference_training.engine.context import Context, open_examples, total_steps
from reference_training.engine.hardware import Hardware
from reference_training.engine.loop import Loop
from reference_training.engine.method import Method
from reference_training.networks.classifier import save_model
from reference_training.networks.from_user import split_model
from reference_training.runs.folder import RunFolder
from reference_training.runs.identity import identify
from reference_training.runs.record import RunRecord

log = logging.getLogger("multiceleba.train")


@dataclass(frozen=True)
class Run:
    """A finished run. All but `folder` is also its `scores.json`."""

    folder: str
    selected_step: int
    val: Report
    test: Report


def train(
    method: str | PathLike | type[Method] = "moo",
    preset: str = "paper",
    *,
    out: PathLike | None = None,
    root: PathLike | None = None,
    device: str | None = None,
    compile: bool | None = None,
    tensorboard: bool = False,
    **settings: Any,
) -> Run:
    """Train, resume or, if `out` holds this run finished, just return it.

    A run of other code or data, or a damaged one, is moved to a sibling folder, and this one trains anew.

    Args:
        method: A built-in method's name, a Python file that defines one, or a subclass of `Method`.
        preset: "paper" or "quick".
        out: The run's folder. By default `runs/<method>-<preset>-seed<seed>`, and for any
            benchmark but MultiCelebA the same in `runs/<benchmark>`.
        root: Where benchmarks are stored.
        device: By default a GPU if there is one.
        compile: Use `torch.compile`. By default only for long runs on a GPU.
        tensorboard: Also log to TensorBoard, in the run's folder.
        settings: Any field of `Config` or of the method, such as `seed=1` or `lr=1e-3`. `model` may also
            be a torch module, which is copied and stays as it is.
    """
    if isinstance(method, Method):
        raise UserError("Pass the method's class, not an instance, and its settings as keywords.")
    kind = method if isinstance(method, type) else methods.find(os.fspath(method))
    settings, module = split_model(settings)
    benchmark = store.load(resolve(kind, preset, settings)[0].benchmark, root)
    config, instance = resolve(kind, preset, settings, benchmark.record.data_set)
    train_split = benchmark.split("train", config.biases)
    config = replace(config, biases=",".join(train_split.grouping.bias_names))
    check_fit(config, instance, benchmark)
    train_split.images[0]  # Missing images, like the mistakes above, are found before a folder is made.
    hardware = Hardware.choose(device, config.precision, compile, total_steps(config, len(train_split)))
    context = Context.open(benchmark, config, hardware, instance.labelled_splits(), module)

    record = _record(instance, preset, context, benchmark)
    place = "" if benchmark.record.name == OFFICIAL else benchmark.record.folder_name
    folder = RunFolder(Path(out or Path("runs", place, f"{record.method}-{preset}-seed{config.seed}")))
    with folder.claim(record, plain_settings(Config(), kind()), is_named=bool(out)) as is_finished:
        if is_finished:
            log.info("%s is finished already.", folder.path)
        else:
            log.info(
                "Training %s on %s (%s) in %s", record.method, benchmark.record.title, hardware, folder.path
            )
            _complete(instance, context, benchmark, folder, tensorboard)
        shutil.rmtree(folder.checkpoints, ignore_errors=True)
        scores = from_json(folder.scores.read_bytes(), dict, folder.scores)
    return msgspec.convert(scores | {"folder": str(folder.path)}, Run)


def check_fit(config: Config, method: Method, benchmark: Benchmark) -> None:
    """Refuse a method or a selection rule that the benchmark cannot serve."""
    name, record = methods.name_of(type(method)), benchmark.record
    if method.labelled_splits() and not record.attributes:
        raise UserError(
            f"{name} needs bias labels, and {record.title} has none. Try --method erm, lff or jtt."
        )
    if method.trains_on_validation and record.selects_on_test:
        raise UserError(f"{name} trains on the validation split, which in {record.name} is the test split.")
    benchmark.split("test", config.biases).require_every_cell()
    val = benchmark.split("val", config.biases)
    if config.select not in ("last", *point_metrics(val.targets, val)):
        raise UserError(
            f"The validation split of {record.title} has empty cells or no bias labels, so it has no "
            f"`{config.select}`. Pass --select accuracy or --select last, or use fewer biases."
        )


def _complete(
    method: Method, context: Context, benchmark: Benchmark, folder: RunFolder, tensorboard: bool
) -> None:
    config = context.config
    val, test = (benchmark.split(name, config.biases) for name in ("val", "test"))
    with _tensorboard(folder.tensorboard if tensorboard else None) as write_row:

        def observe(progress: Progress, _: np.ndarray) -> None:
            folder.write_history(progress.history)
            write_row(progress.history[-1])

        loop = Loop(method, context, val, observe, folder.checkpoints)
        try:
            model = loop.fit()
        except torch.cuda.OutOfMemoryError:
            raise UserError("The GPU is out of memory. Lower --batch-size or --resolution.") from None
    save_model(model, folder.path / MODEL_FILE)
    folder.write_history(loop.progress.history)
    title = f"{methods.name_of(type(method))} on {benchmark.record.title}"
    folder.write_plots(loop.progress.history, val.grouping.group_names, title)

    scores: dict[str, Any] = {"selected_step": loop.progress.best_step}
    for split, examples in ((val, context.val), (test, open_examples(test, config, context.hardware, False))):
        made = from_logits(examples.outputs(model).cpu().numpy())
        write_atomically(folder.predictions(split.name), predictions_csv(split, made.classes, made.scores))
        scores[split.name] = score(split, [made]).to_dict()
    write_atomically(folder.scores, to_json(scores))
    folder.finish()


def _record(method: Method, preset: str, context: Context, benchmark: Benchmark) -> RunRecord:
    identity = identify(type(method), context.config, benchmark, context.given)
    return RunRecord(
        method=methods.name_of(type(method)),
        preset=preset,
        settings=plain_settings(context.config, method),
        fingerprint=benchmark.record.fingerprint,
        target=benchmark.record.target,
        input_hashes=identity.input_hashes,
        uses_bias_labels=method.uses_bias_labels,
        trains_on_validation=method.trains_on_validation,
        hardware=str(context.hardware),
        versions=identity.versions,
    )


@contextmanager
def _tensorboard(folder: Path | None) -> Iterator[Callable[[dict[str, float]], None]]:
    if folder is None:
        yield lambda row: None
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("TensorBoard is not installed. Run `pip install tensorboard`.") from None

    def write_row(row: dict[str, float]) -> None:
        for name in row.keys() - {"step"}:
            writer.add_scalar(name, row[name], row["step"])

    with SummaryWriter(str(folder)) as writer:
        yield write_row
