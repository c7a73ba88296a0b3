"""One run from start to finish: settings, the loop, then the test split, once."""

import logging
import os
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike
from multiceleba._util.names import OFFICIAL
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.loading.ranks import rank, world_size
from multiceleba.scoring.report import Report
from reference_training import methods
from reference_training.config.resolve import plain_settings, resolve
from reference_training.config.schema import Config
from reference_training.engine.context import Context, needs_pixels, total_steps
from reference_training.engine.hardware import Hardware
from reference_training.engine.method import Method
from reference_training.engine.replicas import Replicas
from reference_training.engine.rules import RULES, Selection
from reference_training.networks.from_user import split_model
from reference_training.runs.finishing import Finisher
from reference_training.runs.folder import RunFolder
from reference_training.runs.identity import identify
from reference_training.runs.labelling import planned_labels, with_labels
from reference_training.runs.launch import check_can_share, check_same_run, together
from reference_training.runs.record import RunRecord
from reference_training.runs.trackers import Log, chosen, tracking

log = logging.getLogger("multiceleba.train")


@dataclass(frozen=True)
class Run:
    """A finished run. All but `folder` is also its `scores.json`."""

    folder: str
    """Where its weights and predictions are. The run itself can be used as that path."""
    selected_step: int
    """The step whose weights were kept."""
    selection: Selection
    standing: Selection
    """The validation score by which a sweep would compare it with other settings."""
    val: Report
    """The scores on validation."""
    test: Report
    """The scores on the test split."""

    def __fspath__(self) -> str:
        return self.folder


@dataclass(frozen=True)
class Terms:
    """How a run is carried out. None of it changes the result."""

    out: PathLike | None = None
    root: PathLike | None = None
    device: str | None = None
    compile: bool | None = None
    log_to: tuple[Log, ...] = ()
    scores_test: bool = True
    """A sweep's trial leaves the test split alone. If it wins, the same call with this set adds that."""
    shared_stages: Path | None = None
    """A folder in which equal first stages are trained once."""
    identity: dict[str, str] | None = None
    """The code and the data that it must have: those that its sweep began with."""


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
        preset: "paper", "quick", "sprint" or "features".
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
    terms = Terms(out, root, device, compile, (log_to, "tensorboard" if tensorboard else ()))
    return msgspec.convert(carry_out(method, preset, settings, terms), Run)


def carry_out(
    method: str | PathLike | type[Method], preset: str, settings: dict[str, Any], terms: Terms
) -> dict[str, Any]:
    """What `train` does. It returns the run's scores, with its folder."""
    if isinstance(method, Method):
        raise UserError("Pass the method's class, not an instance, and its settings as keywords.")
    kind = method if isinstance(method, type) else methods.find(os.fspath(method))
    settings, module = split_model(settings)
    benchmark = store.load(resolve(kind, preset, settings)[0].benchmark, terms.root)
    config, instance = resolve(kind, preset, settings, benchmark.record.data_set)
    train_split = benchmark.split("train", config.biases)
    config = replace(config, biases=",".join(train_split.grouping.bias_names))
    check_fit(config, instance, benchmark)
    check_can_share(config, kind)
    is_owner = rank() == 0
    trackers = {name: f for log_to in terms.log_to for name, f in chosen(log_to).items()} if is_owner else {}
    train_split.images[0]  # Missing images, like the mistakes above, are found before a folder is made.
    steps = total_steps(config, len(train_split))
    hardware = Hardware.choose(terms.device, config.precision, terms.compile, steps)
    context = Context.open(benchmark, config, hardware, instance.labelled_splits(), module, terms.root)

    record = _record(instance, preset, context, benchmark)
    if terms.identity and (changed := sorted(record.identity.parts.items() ^ terms.identity.items())):
        raise UserError(f"This differs from when the sweep began: {changed[0][0]}. Run the sweep again.")
    place = "" if benchmark.record.name == OFFICIAL else benchmark.record.folder_name
    folder = RunFolder(Path(terms.out or Path("runs", place, f"{record.method}-{preset}-seed{config.seed}")))
    if config.weights and folder.holds_weights(Path(config.weights)):
        raise UserError(
            f"This run would replace {folder.path}, whose weights it starts from. Choose an --out."
        )
    replicas = Replicas(hardware.device)
    check_same_run(record, replicas)
    defaults = Config(eval_images=config.eval_images)  # A run may go on with a draw where it began without.
    claim = folder.claim(record, plain_settings(defaults, kind()), is_named=bool(terms.out))
    with claim if is_owner else nullcontext(False) as is_trained:
        described = {"method": record.method, "preset": preset, "world_size": record.world_size}
        tracked = tracking(trackers, folder, described | record.settings)
        if not replicas.first(is_trained):
            log.info(
                "Training %s on %s (%s) in %s", record.method, benchmark.record.title, hardware, folder.path
            )
            with tracked as send:
                context = with_labels(context, benchmark, record.model_labels)
                Finisher(instance, context, benchmark, folder, send).train(
                    terms.scores_test, terms.shared_stages
                )
        elif is_owner and terms.scores_test and not folder.has_test():
            log.info("%s is trained already. Predicting the test split.", folder.path)
            with tracked as send:
                context = with_labels(context, benchmark, record.model_labels)
                Finisher(instance, context, benchmark, folder, send).add_test()
        else:
            log.info("%s is finished already.", folder.path)
        if is_owner:
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
        scores = folder.read_scores() if is_owner else {}
    return replicas.first(scores) | {"folder": str(folder.path)}


def check_fit(config: Config, method: Method, benchmark: Benchmark) -> None:
    """Refuse a method or a selection rule that the benchmark cannot serve."""
    name, record = methods.name_of(type(method)), benchmark.record
    if method.labelled_splits() and not record.attributes:
        raise UserError(
            f"{name} needs bias labels, and {record.title} has none. Try --method recommended-unlabelled."
        )
    if config.features and method.needs_pixels:
        raise needs_pixels(name)
    if method.trains_on_validation and record.selects_on_test:
        raise UserError(f"{name} trains on the validation split, which in {record.name} is the test split.")
    planned_labels(method, config, benchmark)
    val = benchmark.split("val", config.biases).scorable
    if not RULES[config.select].fits(val):
        raise UserError(
            f"The validation split of {record.title} lacks the cells for "
            f"`{config.select}`. Pass --select worst-class, accuracy or last, or use fewer biases."
        )


def _record(method: Method, preset: str, context: Context, benchmark: Benchmark) -> RunRecord:
    identity = identify(method, context.config, benchmark, context.given)
    filled = planned_labels(method, context.config, benchmark)
    return RunRecord(
        method=methods.name_of(type(method)),
        preset=preset,
        settings=plain_settings(context.config, method),
        fingerprint=benchmark.record.fingerprint,
        target=benchmark.record.target,
        input_hashes=identity.input_hashes,
        uses_bias_labels=method.uses_bias_labels,
        trains_on_validation=method.trains_on_validation or bool(filled and "val" in filled.known),
        model_labels=filled,
        hardware=str(context.hardware),
        world_size=world_size(),
        versions=identity.versions,
    )
