"""`multiceleba sweep`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import arg

from multiceleba._util import cli
from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import OFFICIAL, listed
from reference_training.config.schema import Preset


def sweep(
    methods: Annotated[str | None, cli.option("A,B")] = None,
    table: Literal["1", "2", "4", "7", "8", "9", "A2"] | None = None,
    preset: Preset = "paper",
    trials: int = 1,
    seeds: int = 3,
    fixed: Annotated[tuple[str, ...], arg(name="set", metavar="NAME=VALUE...")] = (),
    model: Annotated[str | None, cli.option("NAME")] = None,
    augment: Annotated[str | None, cli.option("NAME")] = None,
    out: Annotated[Path, cli.option("DIR")] = Path("runs", "sweep"),
    entries: cli.Entries = None,
    devices: Annotated[str, cli.option("A,B", "every GPU, else cpu")] = "",
    slurm: bool = False,
    partition: str | None = None,
    minutes: int = 240,
    gpus: int = 1,
    cpus: int = 8,
    memory_gb: int = 32,
    benchmark: cli.BenchmarkName = OFFICIAL,
    root: cli.Root = None,
) -> None:
    """Tune methods on validation, repeat the best settings over seeds, and make leaderboard entries.

    Args:
        methods: Names from `multiceleba list`, or Python files.
        table: The rows of one of the paper's tables, in place of --methods.
        preset: The settings to start from.
        trials: Settings to try for each method: the preset's, then its recipes and search ranges.
        seeds: Seeds for the chosen settings. An entry needs three.
        fixed: Settings for every run, such as steps=200 lr=0.01. These are not searched.
        model: For every run: the backbone, as for `multiceleba train`.
        augment: For every run: randaugment, trivialaugment, colorjitter or FILE.py:FUNCTION.
        out: The folder of runs. The same command goes on where it stopped.
        devices: Run one job at a time on each of these.
        slurm: Submit the jobs to Slurm, and wait for them.
        partition: Slurm: the partition.
        minutes: Slurm: a job's time limit, after which it is requeued.
        gpus: Slurm: 1 GPU for each job, or 0.
        cpus: Slurm: cores for each job.
        memory_gb: Slurm: memory for each job.
    """
    from multiceleba._util.files import resolve_root
    from multiceleba.benchmark import store
    from multiceleba.board.folders import default_folder
    from reference_training.config.augment import augment_setting
    from reference_training.runs.train import check_fit
    from reference_training.sweeps import entering, plan, results, runners
    from reference_training.sweeps.search import Sweep

    if bool(listed(methods or "")) == bool(table):
        raise UserError("Give either --methods or --table.")
    if min(trials, seeds) < 1:
        raise UserError("--trials and --seeds must be at least 1.")
    built, settings = store.load(benchmark, root), _settings(fixed)
    settings |= {name: value for name, value in {"model": model, "augment": augment}.items() if value}
    if "augment" in settings:  # Another spelling is the same sweep.
        settings["augment"] = augment_setting(settings["augment"])
    data_set = built.record.data_set
    settings = plan.table_settings(table, data_set) | settings
    test = built.split("test", plan.SCORED_WITH.get(table or "", settings.get("biases")))
    settings["biases"] = ",".join(built.grouping(settings.get("biases")).bias_names)
    variants = list(map(plan.Variant, listed(methods or ""))) or plan.table_variants(table, preset, data_set)
    for variant in variants:  # before any job waits in a queue
        check_fit(*variant.resolved(preset, settings, data_set), built)
    cluster = runners.Slurm(out / "slurm-logs", partition, minutes, gpus, cpus, memory_gb)
    search = Sweep(
        built, resolve_root(root), out, preset, cluster if slurm else runners.Local(listed(devices))
    )

    request = entering.Request(preset, settings, trials, seeds)
    outcomes = search.run(variants, settings, trials, seeds)
    for outcome in outcomes:
        if outcome.is_complete:
            entering.enter(outcome, entries or default_folder(built.record), built, request)
    print(results.format_outcomes(outcomes, test, set(settings)))
    if unfinished := sum(not outcome.is_complete for outcome in outcomes):
        raise UserError(
            f"{counted(unfinished, 'method')} did not finish: see the logs in {out}. Run it again to retry."
        )


def _settings(pairs: Sequence[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        name = name.replace("-", "_")
        if not equals or name in ("seed", "benchmark"):
            raise UserError(f"--set takes NAME=VALUE for any setting but seed and benchmark, not {pair!r}.")
        settings[name] = None if text.lower() in ("none", "null") else text
    return settings


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("sweep", sweep, arguments)


if __name__ == "__main__":
    main()
