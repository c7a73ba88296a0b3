"""`multiceleba train`"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, make_dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import tyro

from multiceleba._util import cli, process
from reference_training import methods
from reference_training.config.schema import Config, Preset
lazy from multiceleba.benchmark import store
lazy from multiceleba.datasets import published
lazy from reference_training.config.resolve import layered, preset_layers, resolve
lazy from reference_training.runs.launch import OtherRankError, together
lazy from reference_training.runs.train import train

_SECONDS_TO_SPEAK = 3  # As soon as one process exits, torchrun kills the others.


@dataclass(frozen=True)
class Options:
    """What to run, and where."""

    method: Annotated[str, tyro.conf.arg(metavar="NAME")] = "moo"
    """Such as recommended, erm or moo (see `multiceleba list`), or a Python file.
    With one named, --help also shows that method's own settings."""
    preset: Preset = "paper"
    """The defaults of all settings below. paper is meant for a GPU. On two cores, quick takes minutes,
    sprint under two, and features seconds."""
    out: Annotated[
        Path | None,
        tyro.conf.arg(metavar="DIR", help_behavior_hint="(default: runs/[BENCHMARK/]METHOD-PRESET-seedN)"),
    ] = None
    """The run's folder. The same command resumes a run that was cut short."""
    root: cli.Root = None
    device: Annotated[str | None, tyro.conf.arg(help_behavior_hint="(default: a GPU if there is one)")] = None
    """Such as cpu, cuda, cuda:1 or mps."""
    compile: Annotated[bool | None, tyro.conf.arg(help_behavior_hint="(default: for long runs on a GPU)")] = (
        None
    )
    """Use torch.compile."""
    log_to: Annotated[str, tyro.conf.arg(metavar="A,B", help_behavior_hint="(default: none)")] = ""
    """Also log to tensorboard, wandb or mlflow."""
    tensorboard: Annotated[cli.Flag, tyro.conf.FlagCreatePairsOff] = False
    """The same as --log-to tensorboard."""


def main(arguments: Sequence[str] | None = None) -> None:
    if sys.platform == "darwin":  # Operators that Apple's GPU lacks then run on the CPU.
        os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    with cli.reporting():
        (_train_together if process.is_under_torchrun() else _train)(arguments)


def _train(arguments: Sequence[str] | None, speaks: bool = True) -> None:
    with process.importing_torch():
        options, settings = _parse(arguments, speaks)
        start = partial(train, **asdict(options), **settings)  # Naming `train` imports it.
    run = start()
    if speaks:
        print(f"Kept step {run.selected_step:,}. Its weights and predictions are in {run.folder}.\n")
        print(run.test)


def _train_together(arguments: Sequence[str] | None) -> None:
    """Of all the processes, rank 0 prints the result, and the first that fails prints why."""
    speaks = os.environ["RANK"] == "0"
    try:
        with together():
            _train(arguments, speaks)
    except OtherRankError:
        time.sleep(_SECONDS_TO_SPEAK)
        sys.exit(1)
    except SystemExit:  # From the parser.
        time.sleep(0 if speaks else _SECONDS_TO_SPEAK)
        raise


def _parse(arguments: Sequence[str] | None, speaks: bool) -> tuple[Options, dict[str, Any]]:
    """The method, preset and benchmark are read first, since the other flags depend on them."""
    first = argparse.ArgumentParser(prog="multiceleba train", add_help=False, allow_abbrev=False)
    first.add_argument("--method")
    first.add_argument("--preset", default=Options.preset)
    first.add_argument("--benchmark")
    first.add_argument("--root")
    first.add_argument("-h", "--help", action="store_true")
    asked, unread = first.parse_known_args(arguments)
    data_set = _data_set(asked.benchmark, asked.root) if asked.benchmark else None
    defaults: dict[str, Any] = {"run": Options()}
    if asked.help and not asked.method:  # General help need not wait for torch.
        defaults["shared"] = Config(**layered(*preset_layers(asked.preset, None, data_set)))
    else:
        defaults["shared"], defaults["method"] = resolve(
            methods.find(asked.method or Options.method), asked.preset, {}, data_set
        )

    schema = make_dataclass("Arguments", [(name, type(value)) for name, value in defaults.items()])
    parsed: Any = tyro.cli(
        schema,
        default=schema(**defaults),
        args=arguments,
        prog="multiceleba train",
        description="Train a method, choose its weights on validation, and score them on the test split.",
        config=(tyro.conf.OmitArgPrefixes,),
        console_outputs=speaks,
    )
    # A flag that repeats a default counts too, since --weights and --no-pretrained change defaults.
    flags = {word.partition("=")[0].replace("_", "-") for word in unread}
    changes = {
        name: value
        for part in defaults.keys() - {"run"}
        for name, value in asdict(getattr(parsed, part)).items()
        if value != getattr(defaults[part], name) or f"--{name.replace('_', '-')}" in flags
    }
    return parsed.run, changes


def _data_set(benchmark: str, root: str | None) -> str | None:
    """By its name if it is not built yet, so that --help shows its settings."""
    built = (record.data_set for record in store.records(root) if record.name == benchmark.lower())
    return next(built, benchmark if benchmark in published.summaries() else None)


if __name__ == "__main__":
    main()
