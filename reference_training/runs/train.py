"""One run from start to finish: settings, the loop, then the test split, once."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, from_json, to_json, write_atomically
from multiceleba._util.names import OFFICIAL
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.loading.ranks import rank, world_size
from multiceleba.predictions.writing import from_logits, predictions_csv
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
from reference_training.engine.replicas import Replicas
from reference_training.engine.rules import RULES, Selection
from reference_training.networks.classifier import save_model
from reference_training.networks.from_user import split_model
from reference_training.runs.folder import RunFolder
from reference_training.runs.identity import identify
from reference_training.runs.launch import check_can_share, check_same_run, together
from reference_training.runs.record import RunRecord
from reference_training.runs.trackers import Log, Row, chosen, tracking

log = logging.getLogger("multiceleba.train")


@dataclass(frozen=True)
class Run:
    """A finished run. All but `folder` is also its `scores.json`."""

    folder: str
    selected_step: int
    selection: Selection
    val: Report
    test: Report

    def __fspath__(self) -> str:
        return self.folder


@together()
def train(
    method: str | PathLike | type[Method] = "moo",
    preset: str = "paper",
    *,
    out: PathLike | None = None,
    root: PathLike | None = None,
    device: str | None = None,
    compile: bool | None = None,
    log_to: Log = (),
    tensorboard: bool = False,
    **settings: Any,
) -> Run:
    """Train, resume or, if `out` holds this run finished, just return it.

    A run of other code or data, or a damaged one, is moved to a sibling folder, and this one trains anew.
    Under `torchrun`, every process calls this. They share each batch, and all return the run.

    Args:
        method: A built-in method's name, a Python file that defines one, or a subclass of `Method`.
        preset: "paper" or "quick".
        out: The run's folder. By default `runs/<method>-<preset>-seed<seed>`, and for any
            benchmark but MultiCelebA the same in `runs/<benchmark>`.
        root: Where benchmarks are stored.
        device: By default a GPU if there is one.
        compile: Use `torch.compile`. By default only for long runs on a GPU.
        log_to: "tensorboard", "wandb", "mlflow", a function, or a list of those. Each gets every row of
            `metrics.csv` as a dict, and then one with the final scores.
        tensorboard: The same as naming it in `log_to`.
        settings: Any field of `Config` or of the method, such as `seed=1` or `lr=1e-3`. `model` may also
            be a function that makes a torch module, or a module, which is copied and stays as it is.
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
    check_can_share(config, kind)
    is_owner = rank() == 0
    trackers = chosen(log_to) | chosen("tensorboard" if tensorboard else ()) if is_owner else {}
    train_split.images[0]  # Missing images, like the mistakes above, are found before a folder is made.
    hardware = Hardware.choose(device, config.precision, compile, total_steps(config, len(train_split)))
    context = Context.open(benchmark, config, hardware, instance.labelled_splits(), module)

    record = _record(instance, preset, context, benchmark)
    place = "" if benchmark.record.name == OFFICIAL else benchmark.record.folder_name
    folder = RunFolder(Path(out or Path("runs", place, f"{record.method}-{preset}-seed{config.seed}")))
    replicas = Replicas(hardware.device)
    check_same_run(record, replicas)
    claim = folder.claim(record, plain_settings(Config(), kind()), is_named=bool(out))
    with claim if is_owner else nullcontext(False) as is_finished:
        if replicas.first(is_finished):
            log.info("%s is finished already.", folder.path)
        else:
            log.info(
                "Training %s on %s (%s) in %s", record.method, benchmark.record.title, hardware, folder.path
            )
            described = {"method": record.method, "preset": preset, "world_size": record.world_size}
            with tracking(trackers, folder, described | record.settings) as send:
                _complete(instance, context, benchmark, folder, send)
        if is_owner:
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
        scores = from_json(folder.scores.read_bytes(), dict, folder.scores) if is_owner else {}
    return msgspec.convert(replicas.first(scores) | {"folder": str(folder.path)}, Run)


def check_fit(config: Config, method: Method, benchmark: Benchmark) -> None:
    """Refuse a method or a selection rule that the benchmark cannot serve."""
    name, record = methods.name_of(type(method)), benchmark.record
    if method.labelled_splits() and not record.attributes:
        raise UserError(
            f"{name} needs bias labels, and {record.title} has none. Try --method erm, lff or jtt."
        )
    if method.trains_on_validation and record.selects_on_test:
        raise UserError(f"{name} trains on the validation split, which in {record.name} is the test split.")
    val = benchmark.split("val", config.biases).scorable
    if not RULES[config.select].fits(val):
        raise UserError(
            f"The validation split of {record.title} lacks the cells for "
            f"`{config.select}`. Pass --select worst-class, accuracy or last, or use fewer biases."
        )


def _complete(
    method: Method,
    context: Context,
    benchmark: Benchmark,
    folder: RunFolder,
    send: Callable[[list[Row]], None],
) -> None:
    """Every rank trains and predicts. Only rank 0 writes."""
    config = context.config
    val, test = (benchmark.split(name, config.biases) for name in ("val", "test"))

    def observe(progress: Progress, *_: Any) -> None:
        if rank() == 0:
            folder.write_history(progress.history)
            send(progress.history)

    loop = Loop(method, context, val.scorable, observe, folder.checkpoints)
    try:
        model = loop.fit()
    except torch.cuda.OutOfMemoryError:
        raise UserError("The GPU is out of memory. Lower --batch-size or --resolution.") from None
    observe(loop.progress)
    if rank() == 0:
        save_model(model, folder.path / MODEL_FILE)
    unseen = open_examples(test, config, context.hardware, with_bias_labels=False)
    outputs = context.val.outputs(model), unseen.outputs(model)
    if rank() > 0:
        return

    title = f"{methods.name_of(type(method))} on {benchmark.record.title}"
    folder.write_plots(loop.progress.history, val.scorable.grouping.group_names, title)
    scores: dict[str, Any] = {"selected_step": loop.progress.best_step}
    last_row: Row = {"step": loop.progress.total_steps, **scores}
    for split, logits in zip((val, test), outputs, strict=True):
        made = from_logits(logits.cpu().numpy())
        write_atomically(folder.predictions(split.name), predictions_csv(split, made.classes, made.scores))
        report = score(split, [made])
        scores[split.name] = report.to_dict()
        last_row |= {f"final/{name}_{split.name}": report[name] for name in report.metrics}
    write_atomically(folder.scores, to_json(scores | {"selection": loop.selection}))
    send([*loop.progress.history, last_row])
    folder.finish()


def _record(method: Method, preset: str, context: Context, benchmark: Benchmark) -> RunRecord:
    identity = identify(method, context.config, benchmark, context.given)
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
        world_size=world_size(),
        versions=identity.versions,
    )
