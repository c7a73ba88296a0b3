"""Try each variant's settings with one seed, choose on validation, and repeat the winner with the rest."""

import hashlib
import json
import secrets
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from multiceleba._util.files import to_json
from multiceleba.benchmark.benchmark import Benchmark
from reference_training import methods
from reference_training.config.resolve import plain_settings
from reference_training.engine.selection import Candidate, ranked
from reference_training.runs.identity import identify
from reference_training.runs.record import Identity
from reference_training.sweeps.job import Job
from reference_training.sweeps.plan import Variant
from reference_training.user_code.on_disk import texts_in


@dataclass(frozen=True)
class Outcome:
    variant: Variant
    tried: int
    """How many settings finished, and so took part in the choice."""
    settings: dict[str, Any]
    runs: list[Job]
    """The chosen settings' seeds. Empty if nothing could be chosen yet."""

    @property
    def is_complete(self) -> bool:
        return bool(self.runs) and all(job.is_finished for job in self.runs)


@dataclass(frozen=True)
class Sweep:
    benchmark: Benchmark
    root: Path
    out: Path
    preset: str
    runner: Callable[[Sequence[Job]], None]
    _identities: dict[tuple[Any, ...], tuple[Identity, list[str]]] = field(default_factory=dict)
    _token: str = field(default_factory=secrets.token_hex)
    """In the names of runs whose code cannot be known, so that no other sweep takes them for its own."""

    def run(
        self, variants: Sequence[Variant], fixed: dict[str, Any], trials: int, seeds: int
    ) -> list[Outcome]:
        candidates = [
            variant.trials(self.preset, fixed, trials, self.benchmark.record.data_set) for variant in variants
        ]
        self._finish(
            [self._job(v, s, 0) for v, tried in zip(variants, candidates, strict=True) for s in tried]
        )
        outcomes = [self._choose(v, tried, seeds) for v, tried in zip(variants, candidates, strict=True)]
        self._finish([job for outcome in outcomes for job in outcome.runs])
        return outcomes

    def _finish(self, jobs: list[Job]) -> None:
        """Finished runs are skipped, and a killed one gets a second chance, from its checkpoint."""
        pending = list({job.folder.path: job for job in jobs if not job.is_finished}.values())
        if pending:
            self.runner(pending)
        if interrupted := [job for job in pending if not job.is_finished and job.folder.checkpoints.exists()]:
            self.runner(interrupted)

    def _choose(self, variant: Variant, candidates: list[dict[str, Any]], seeds: int) -> Outcome:
        """Only once every trial has ended: a choice among some would be entered as the whole search's."""
        trials = [(settings, self._job(variant, settings, 0)) for settings in candidates]
        finished = [settings for settings, job in trials if job.is_finished]
        if not finished or not all(job.is_finished or job.has_diverged for _, job in trials):
            return Outcome(variant, len(finished), {}, [])
        scores = [_validation_score(self._job(variant, settings, 0)) for settings in finished]
        # Reversed, so that of two equals the earlier wins, which is nearer to the defaults.
        best = finished[::-1][ranked(scores[::-1], len(self.benchmark.record.target.values))[0]]
        return Outcome(
            variant, len(finished), best, [self._job(variant, best, seed) for seed in range(seeds)]
        )

    def _job(self, variant: Variant, settings: dict[str, Any], seed: int) -> Job:
        """Its folder is named by all that decides its result, so tables share runs."""
        kind, settings = methods.find(variant.method), settings | {"benchmark": self.benchmark.record.name}
        config, method = variant.resolved(self.preset, settings, self.benchmark.record.data_set)
        paths = tuple(texts_in(asdict(method)))
        key = variant.method, config.model, config.resolution, config.weights, config.augment, paths
        if key not in self._identities:  # Once, so that an edit meanwhile cannot mix two versions' runs.
            self._identities[key] = identify(method, config, self.benchmark), list(sys.path)
        identity, import_path = self._identities[key]
        named_by = [plain_settings(config, method), identity.parts, "" if identity.is_known else self._token]
        folder = f"{methods.name_of(kind)}-{hashlib.sha256(to_json(named_by)).hexdigest()[:12]}-seed{seed}"
        places = {"root": str(self.root), "out": str(self.out.absolute() / folder)}
        arguments = {"method": variant.method, "preset": self.preset, **places, **settings, "seed": seed}
        return Job(arguments, identity.parts, import_path)


def _validation_score(job: Job) -> Candidate:
    """By the metric that chose its checkpoint, or else the method's or the benchmark's."""
    record, report = job.folder.read_record(), json.loads(job.folder.scores.read_bytes())["val"]
    judged_by = methods.find(job.arguments["method"]).judged_by or report["metric"]
    rule = next(
        rule for rule in (record.settings["select"], judged_by, "accuracy") if rule in report["metrics"]
    )
    score = report["metrics"][rule]["value"]
    if rule != "worst":
        return Candidate(score)
    accuracy, sizes = np.array([(c["accuracy"]["value"], c["size"]) for c in report["cells"] if c["size"]]).T
    return replace(Candidate.by_worst_cell(accuracy, sizes), score=score)
