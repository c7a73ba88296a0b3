"""One variant on one benchmark: try its settings with one seed, choose on validation, repeat the winner."""

import hashlib
import secrets
import sys
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from multiceleba._util.files import to_json
from multiceleba._util.user_files import names_function
from multiceleba.benchmark.benchmark import Benchmark
from reference_training import methods
from reference_training.config.resolve import plain_settings
from reference_training.engine.rules import Selection
from reference_training.engine.selection import ranked
from reference_training.runs.identity import identify, identifying_settings
from reference_training.runs.record import Identity
from reference_training.runs.train import Terms, check_fit
from reference_training.sweeps.job import Job
from reference_training.sweeps.plan import Variant
from reference_training.sweeps.settings import Settings
from reference_training.user_code.on_disk import texts_in

SHARED_STAGES = ".shared-stages"


@dataclass(frozen=True)
class Jobs:
    """Makes a benchmark's jobs. A folder is named by all that decides its result, so sweeps share runs."""

    benchmark: Benchmark
    root: Path
    out: Path
    preset: str
    _identities: dict[tuple[Any, ...], tuple[Identity, list[str]]] = field(default_factory=dict)
    _token: str = field(default_factory=secrets.token_hex)
    """In the names of runs whose code cannot be known, so that no other sweep takes them for its own."""

    def make(self, variant: Variant, settings: dict[str, Any], seed: int, scores_test: bool) -> Job:
        record, out = self.benchmark.record, self.out.absolute()
        settings = settings | {"benchmark": record.name}
        config, method = variant.resolved(self.preset, settings, record.data_set)
        key = variant.method, identifying_settings(method, config)
        if key not in self._identities:  # Once, so that an edit meanwhile cannot mix two versions' runs.
            self._identities[key] = identify(method, config, self.benchmark), list(sys.path)
        identity, import_path = self._identities[key]
        token = "" if identity.is_known else self._token
        name = _short_hash([plain_settings(config, method), identity.parts, token])
        terms = Terms(
            out / f"{methods.name_of(type(method))}-{name}-seed{seed}",
            self.root,
            scores_test=scores_test,
            # A stage knows its own weights, but not those of the backbone behind cached features.
            shared_stages=out / SHARED_STAGES / _short_hash([identity, token]),
            identity=identity.parts,
        )
        texts = texts_in(asdict(config) | asdict(method))
        is_users = not methods.is_built_in(type(method)) or any(map(names_function, texts))
        side = config.resolution or record.preprocessing.size
        pixels = 0 if config.features else config.batch_size * side**2
        return Job(
            variant.method, self.preset, settings | {"seed": seed}, terms, import_path, is_users, pixels
        )


@dataclass
class Trial:
    settings: dict[str, Any]
    job: Job

    @cached_property
    def standing(self) -> Selection:
        """Of a trial that is done."""
        return msgspec.convert(self.job.folder.read_scores()["standing"], Selection)


class Search:
    def __init__(self, variant: Variant, settings: Settings, trials: int, seeds: int, jobs: Jobs) -> None:
        """Each point of the grid gets that many trials."""
        self.variant, self.benchmark, self.settings = variant, jobs.benchmark, settings
        self._seeds, self._jobs = seeds, jobs
        points, data_set = settings.points(variant.kind), jobs.benchmark.record.data_set
        for point in points:  # Before any job waits in a queue.
            check_fit(*variant.resolved(jobs.preset, point, data_set), self.benchmark)
        self.unreached = variant.unreached(jobs.preset, points[0], trials, data_set)
        distinct: dict[Path, Trial] = {}
        for tried in (t for point in points for t in variant.trials(jobs.preset, point, trials, data_set)):
            job = jobs.make(variant, tried, 0, scores_test=False)
            distinct.setdefault(job.folder.path, Trial(tried, job))
        self.trials = list(distinct.values())
        self.winner: Trial | None = None
        self.runs: list[Job] = []
        """The winner's seeds."""

    def wanted(self) -> list[Job]:
        """The jobs that it needs next, done or not. A lone trial has won before it starts."""
        if not self.winner and (winner := self.trials[0] if len(self.trials) == 1 else self._best()):
            self.winner = winner
            self.runs = [self._jobs.make(self.variant, winner.settings, s, True) for s in range(self._seeds)]
        return self.runs or [trial.job for trial in self.trials]

    @property
    def finished_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.job.is_done]

    @property
    def is_complete(self) -> bool:
        return bool(self.runs) and all(job.is_done for job in self.runs)

    def searched(self, trial: Trial) -> dict[str, Any]:
        """Those of its settings that not every trial was given."""
        given = self.settings.fixed | self.variant.settings
        return {name: value for name, value in trial.settings.items() if name not in given}

    def all_settings(self, trial: Trial) -> dict[str, Any]:
        data_set = self.benchmark.record.data_set
        return plain_settings(*self.variant.resolved(self._jobs.preset, trial.settings, data_set))

    def _best(self) -> Trial | None:
        """Only once every trial has ended: a choice among some would be entered as the whole search's."""
        if not all(trial.job.is_done or trial.job.has_diverged for trial in self.trials):
            return None
        # Reversed, so that of two equals the earlier wins, which is nearer to the defaults.
        if not (trials := self.finished_trials[::-1]):
            return None
        classes = len(self.benchmark.record.target.values)
        return trials[ranked([trial.standing.chosen for trial in trials], classes)[0]]


def _short_hash(value: Any) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:12]
