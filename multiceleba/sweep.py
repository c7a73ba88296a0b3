"""`multiceleba sweep`"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from multiceleba._util import cli, process
from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import OFFICIAL, listed
from reference_training.config.schema import Preset
lazy from multiceleba._util.files import resolve_root
lazy from multiceleba.reports.results import format_text
lazy from multiceleba.reports.saving import ending_of
lazy from reference_training.sweeps import local
lazy from reference_training.sweeps.benchmarks import open_benchmarks
lazy from reference_training.sweeps.processes import importing_ahead
lazy from reference_training.sweeps.slurm import Slurm
lazy from reference_training.sweeps.sweep import Sweep


def sweep(
    methods: Annotated[str | None, cli.option("A,B")] = None,
    table: Annotated[Literal["1", "2", "4", "7", "8", "9", "A2"] | None, cli.option()] = None,
    preset: Preset = "paper",
    trials: int = 1,
    seeds: int = 3,
    fixed: Annotated[tuple[str, ...], arg(name="set", metavar="NAME=VALUE...", help_behavior_hint="")] = (),
    model: Annotated[str | None, cli.option("NAME")] = None,
    augment: Annotated[str | None, cli.option("NAME")] = None,
    out: Annotated[Path, cli.option("DIR")] = Path("runs", "sweep"),
    save: Annotated[tuple[Path, ...], cli.option("FILE...")] = (),
    entries: cli.Entries = None,
    devices: Annotated[str, cli.option("A,B", "every GPU, else the CPU's cores")] = "",
    slurm: cli.Flag = False,
    partition: Annotated[str | None, cli.option("NAME")] = None,
    minutes: int = 240,
    gpus: int = 1,
    cpus: int = 8,
    memory_gb: int = 32,
    benchmark: Annotated[str, cli.option("A,B")] = OFFICIAL,
    guiding: Annotated[tuple[str, ...], cli.option("SHARE...")] = (),
    root: cli.Root = None,
) -> None:
    """Tune methods on validation, repeat the best settings over seeds, and make leaderboard entries.

    Args:
        methods: Names from `multiceleba list`, or Python files.
        table: The rows of one of the paper's tables, in place of --methods.
        preset: The settings to start from, as for `multiceleba train`.
        trials: How many settings to try for each method. The first is the preset's, so 1 tunes nothing.
        seeds: How many seeds to train with the best settings. A leaderboard entry needs three.
        fixed: Settings for every run, such as steps=200, or values to try, such as lr=0.001,0.01.
        model: For every run: the backbone, as for `multiceleba train`.
        augment: For every run: randaugment, trivialaugment, colorjitter or FILE.py:FUNCTION.
        out: The folder of runs. The same command goes on where it stopped.
        save: Write the results as tables (.tex, .csv, .md) or figures (.png, .pdf, .svg).
        devices: Run one job at a time on each of these, such as cuda:0,cuda:1.
        slurm: Submit the jobs to Slurm, and wait for them.
        partition: Slurm: the partition.
        minutes: Slurm: a job's time limit, after which it is requeued.
        gpus: Slurm: 1 GPU for each job, or 0.
        cpus: Slurm: cores for each job.
        memory_gb: Slurm: memory for each job.
        benchmark: Which built benchmarks to use. With several, the figure is a curve over them.
        guiding: For the coloured MNISTs: repeat it with biases of each strength, such as 0.95 0.99.
    """
    if bool(listed(methods or "")) == bool(table):
        raise UserError("Give either --methods or --table.")
    if min(trials, seeds) < 1:
        raise UserError("--trials and --seeds must be at least 1.")
    with nullcontext() if slurm else importing_ahead():
        for path in save:
            ending_of(path)
        with process.importing_torch():
            whole = Sweep(preset, trials, seeds, home := resolve_root(root), out, table)
        named = {"model": model, "augment": augment}
        for built in open_benchmarks(listed(benchmark), guiding, home):
            whole.add(
                built, listed(methods or ""), fixed, {name: text for name, text in named.items() if text}
            )
        cluster = Slurm(out / "slurm-logs", partition, minutes, gpus, cpus, memory_gb)
        whole.run(cluster if slurm else partial(local.run_locally, listed(devices)))
    whole.enter(entries)
    print(format_text(results := whole.results()))
    whole.save(results, save)
    if unfinished := sum(not search.is_complete for search in whole.searches):
        raise UserError(
            f"{counted(unfinished, 'method')} did not finish: see the logs in {out}. Run it again to retry."
        )


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("sweep", sweep, arguments)


if __name__ == "__main__":
    main()
