"""A sweep from start to finish: a search for each method on each benchmark, then entries and tables."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from multiceleba._util.files import write_atomically
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.board.folders import default_folder
from multiceleba.reports.results import Results
from multiceleba.reports.saving import FIGURES, ending_of, save_results
from reference_training.config.augment import augment_setting
from reference_training.sweeps import entering, plan, results
from reference_training.sweeps.job import Runner
from reference_training.sweeps.schedule import Schedule
from reference_training.sweeps.search import SHARED_STAGES, Jobs, Search
from reference_training.sweeps.settings import Settings
lazy from reference_training.sweeps.curve import curve_figure

log = logging.getLogger("multiceleba.sweep")


@dataclass
class Sweep:
    preset: str
    trials: int
    seeds: int
    root: Path
    out: Path
    table: str | None = None
    """One of the paper's."""
    searches: list[Search] = field(default_factory=list)
    _tests: dict[str, Split] = field(default_factory=dict)

    def add(
        self, benchmark: Benchmark, methods: Sequence[str], pairs: Sequence[str], named: dict[str, str]
    ) -> None:
        """`pairs` are as `--set` takes them. The `named` settings have one value each, and outrank those."""
        record = benchmark.record
        defaults = plan.table_settings(self.table, record.data_set)
        variants = list(map(plan.Variant, methods)) or plan.table_variants(
            self.table, self.preset, record.data_set
        )
        asked = Settings.parse(pairs, [variant.kind for variant in variants], self.preset)
        biases = (defaults | asked.fixed).get("biases")
        self._tests[record.name] = benchmark.split("test", plan.SCORED_WITH.get(self.table or "", biases))
        spelt = {name: augment_setting(text) if name == "augment" else text for name, text in named.items()}
        settings = asked.with_fixed(spelt | {"biases": ",".join(benchmark.grouping(biases).bias_names)})
        jobs = Jobs(benchmark, self.root, self.out, self.preset)
        self.searches += [Search(variant, settings, self.trials, self.seeds, jobs) for variant in variants]

    def run(self, runner: Runner) -> None:
        Schedule(self.searches).run(runner)
        if all(search.is_complete for search in self.searches):
            shutil.rmtree(self.out / SHARED_STAGES, ignore_errors=True)

    def enter(self, entries: Path | None) -> None:
        """In `entries`, each of several benchmarks has a folder of its own."""
        for search in filter(lambda search: search.is_complete, self.searches):
            record, settings = search.benchmark.record, search.settings
            folder = entries and (entries / record.folder_name if len(self._tests) > 1 else entries)
            request = entering.Request(self.preset, settings.fixed | settings.grid, self.trials, self.seeds)
            entering.enter(search, folder or default_folder(record), request)

    def results(self) -> Results:
        return results.winners(self.searches, self._tests, self._unreached())

    def save(self, winners: Results, paths: Sequence[Path]) -> None:
        """The trials' table and any curve go beside the runs."""
        save_results(results.every_trial(self.searches), trials := self.out / "trials.csv")
        log.info("Every trial's settings and validation scores are in %s", trials)
        records = [test.benchmark.record for test in self._tests.values()]
        has_curve, has_scores = len(records) > 1, any(search.is_complete for search in self.searches)
        for path in [*paths, *[self.out / "curve.png"] * has_curve] if has_scores else ():
            if has_curve and ending_of(path) in FIGURES:
                write_atomically(path, curve_figure(winners, records, ending_of(path)[1:]))
            else:
                # A figure shows intervals, and not the deviations of which the title speaks.
                title = winners.title.rpartition(":")[0] if ending_of(path) in FIGURES else winners.title
                save_results(replace(winners, title=title, notes=()), path)
            log.info("Wrote %s", path)

    def _unreached(self) -> list[str]:
        missed = {search.variant.name: search.unreached for search in self.searches if search.unreached}
        if not missed:
            return []
        named = "; ".join(f"{name}'s {', '.join(settings)}" for name, settings in missed.items())
        needed = max(count for settings in missed.values() for count in settings.values())
        return [
            f"No trial varied {named}.",
            f"To search them, pass --trials {needed} or more, or --set NAME=A,B.",
        ]
