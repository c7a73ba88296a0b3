"""The one training loop."""

import copy
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.loading.randomness import random_state_kept, seed_host
from multiceleba.scoring.metrics import point_metrics
from reference_training.engine import checkpoint, forecast, history, schedule, sharing
from reference_training.engine.checkpoint import Progress
from reference_training.engine.context import Context
from reference_training.engine.draws import Draws
from reference_training.engine.method import Method, Stage
from reference_training.engine.replicas import Replicas
from reference_training.engine.rules import Selection
from reference_training.engine.state.snapshot import State
from reference_training.engine.validation import NotFiniteError, Validation
from reference_training.networks.classifier import Classifier, move_average

log = logging.getLogger("multiceleba.train")

CHECKPOINT_SECONDS = 30
"""At the least. Where saving is slow, the wait grows up to tenfold, so that it takes 1% of the time."""
_STEPS_BETWEEN_SYNCS = 50

Observer = Callable[[Progress, np.ndarray | None], None]
"""Called after each row of the history, with the classes of the validated rows if the stage selects."""


class DivergedError(UserError):
    """The settings are at fault, so the same run would fail again."""


class Loop:
    """Trains a method stage by stage, and keeps the weights that validation likes best.

    All randomness is drawn anew from the seed, the stage, the step and the rank. A resumed run
    therefore repeats an unbroken one without any global generator's state being saved.
    """

    selection: Selection
    logits: np.ndarray
    """Both are the result's, on all of validation, once `fit` has returned."""

    def __init__(
        self,
        method: Method,
        context: Context,
        val: Split,
        observe: Observer,
        checkpoints: Path | None = None,
        shared_stages: Path | None = None,
    ) -> None:
        """Runs of the same code may be given one folder for `shared_stages`. It changes no result."""
        self._shared_stages = shared_stages
        self._method = method
        self._context = context
        self._config = context.config
        self._val = val
        self._observe = observe
        self._checkpoints = checkpoints
        self._validation = Validation(context, val)
        self._replicas = Replicas(context.hardware.device)
        self._has_announced = self._replicas.rank > 0
        self._taken = {*point_metrics(val.targets, val), self._config.select, "step", "loss"}
        self.progress = Progress()

    def fit(self) -> Classifier:
        hardware = self._context.hardware
        hardware.tune_process(self._context.batch_pixels)
        with random_state_kept(hardware.device), self._replicas.averaging_gradients():
            result = self._start()
            try:
                for index, stage in enumerate(self._method.stages()):
                    self._take_or_run(index, stage)
                    self._seed(index)
                self.selection, self.logits = self._validation.conclude(result, self.progress)
            except NotFiniteError:
                raise self._diverged("The network's output is not finite") from None
        self._collect_logged()
        if self.progress.logged:  # After the last stage.
            history.add_row(self.progress)
        return result.eval()

    def result_with(self, weights: dict[str, torch.Tensor]) -> Classifier:
        """What `fit` gave, from its saved weights and without training."""
        with random_state_kept(self._context.hardware.device):
            result = self._start()
        result.load_state_dict({name: weights[name] for name in result.state_dict()})
        return result.eval()

    def _start(self) -> Classifier:
        """Start the method, and return a network that can take the result's weights."""
        self._seed()
        self._method.start(self._context)
        return copy.deepcopy(self._method.model)

    def _take_or_run(self, index: int, stage: Stage) -> None:
        folder = None if index else self._shared_stages
        with sharing.first_stage(folder, self._method, stage, self._val.benchmark) as shared:
            if shared and not stage.selects and (progress := shared.take()):
                self.progress = progress
                self._observe(progress, None)
                return
            self._run_stage(index, stage)
            if shared:
                shared.offer(self.progress)

    def _run_stage(self, index: int, stage: Stage) -> None:
        if stage.selects:  # Before the stage moves the method, so that a resumed run infers the same groups.
            self._validation.prepare(self._method.inferred_groups, self._method.fitted_validation_rows())
        model = self._method.model
        evaluated = copy.deepcopy(model) if self._config.averaging else model
        draws = Draws(stage.sampler, np.random.default_rng([self._config.seed, index]))
        roots = {"self": self._method, "average": evaluated, **self._validation.state}
        state = State(roots | {"stage.step": stage.step, "sampler": draws.state})
        path = self._checkpoints and self._checkpoints / f"stage-{index + 1}.safetensors"
        self._begin(index, stage, draws, state, path)
        self._replicas.copy_first(state.modules)
        progress, save_at = self.progress, time.monotonic() + CHECKPOINT_SECONDS
        validations = self._validation_steps(stage.steps)
        pauses = sorted({*validations, *range(0, stage.steps, _STEPS_BETWEEN_SYNCS), 0})
        if not stage.steps:
            self._validate(stage, evaluated)
        elif progress.step < stage.steps and not (progress.stopped or self._has_announced):
            steps = max(stage.steps, 0 if stage.selects else self._context.steps) - progress.step
            trained = (p for o in state.optimizers for group in o.param_groups for p in group["params"])
            validated = steps // self._validation_period * self._validation.images
            self._has_announced = forecast.announce_if_long(self._method, trained, steps, validated)
        is_first = self._replicas.rank == 0
        with history.progress_bar(index, stage.steps, progress.step, is_first) as bar:
            for start, end in pairwise(pauses):
                if start < progress.step or progress.stopped:
                    continue
                self._seed(index, start, rank=self._replicas.rank)
                self._train(stage, range(start, end), draws, state, bar)
                if end in validations:
                    bar.set_postfix_str(self._validate(stage, evaluated), refresh=False)
                is_last = end == stage.steps or progress.stopped
                if path and is_first and (is_last or time.monotonic() >= save_at):
                    save_at = _save(path, state, progress)
        model.load_state_dict(evaluated.state_dict())
        schedule.reset(state.optimizers)  # The next stage has its own.

    def _begin(self, index: int, stage: Stage, draws: Draws, state: State, path: Path | None) -> None:
        """Set the progress, the draws and the state, from the checkpoint if there is one."""
        self.progress = replace(self.progress, earlier_steps=self.progress.total_steps, step=0, stopped=False)
        self._collect_logged()
        if saved := checkpoint.load(path, self._replicas):
            self.progress = saved.progress
            log.info("Resuming stage %d at step %d.", index + 1, self.progress.step)
            if self.progress.step < stage.steps and not self.progress.stopped:
                draws.catch_up(self.progress, self._method, path)  # First, since it may move the state too.
            saved.restore(state, self._context.hardware.device)
            state.check()
            self._context.logged.clear()

    def _train(self, stage: Stage, steps: range, draws: Draws, state: State, bar: tqdm) -> None:
        method, average, losses = self._method, state.roots["average"], []
        for step in steps:
            rows = draws.next()
            if self._config.schedule == "cosine":
                schedule.follow_cosine(state.optimizers, step, stage.steps)
            batch = self._context.train.batch(self._replicas.share(rows, method.batch_parts), step)
            losses.append((stage.step or method.step)(batch))
            if self._config.averaging:
                # A plain mean at first, so that the initial weights do not linger.
                move_average(average, method.model, min(self._config.averaging, step / (step + 1)))
            # A whole walk is too slow for every step, unless the method's own attributes show a change.
            if step in (0, steps[-1]) or state.has_visibly_changed():
                state.check()
            bar.update()
        self.progress.rows_checksum = draws.checksum
        self._account(self._replicas.mean(torch.stack(losses)))
        self._collect_logged()
        self._replicas.reconcile(state.modules)

    @property
    def _validation_period(self) -> int:
        return self._config.eval_every or self._context.steps_per_epoch

    def _validation_steps(self, steps: int) -> set[int]:
        """Regular steps, the last, and three early ones: balanced methods can peak within an epoch."""
        every = self._validation_period
        early = (every // 8, every // 4, every // 2)
        return {step for step in (*early, *range(every, steps, every), steps) if 0 < step <= steps}

    def _account(self, losses: torch.Tensor) -> None:
        """The only place between validations where the host waits for the device."""
        for loss in losses.tolist():
            self.progress.step += 1
            self.progress.loss_steps += 1
            self.progress.loss_sum += loss
            if not math.isfinite(loss):
                raise self._diverged(f"The loss is {loss}")

    def _collect_logged(self) -> None:
        for totals in self._replicas.everyones(history.totals(self._context.logged)):
            history.add_logged(self.progress, totals, self._taken)
        self._context.logged.clear()

    def _validate(self, stage: Stage, model: Classifier) -> str:
        """Add a row to the history, keep the weights if they may win, and return a summary."""
        progress = self.progress
        row = history.add_row(progress)
        if not stage.selects:
            self._observe(progress, None)
            return ""
        metrics, classes = self._validation.consider(model, progress)
        row |= metrics | {f"weight {name}": weight for name, weight in self._method.group_weights().items()}
        # The choice may go back to an earlier candidate, which does not mean that progress ended there.
        leader = max(reversed(progress.candidates), key=lambda candidate: candidate.score)
        waited = (progress.total_steps - max(progress.best_step, leader.step)) / self._context.steps_per_epoch
        progress.stopped = self._config.patience is not None and waited >= self._config.patience
        self._observe(progress, classes)
        shown: list[str] = [name for name in ("unbiased", "worst") if name in row] or ["accuracy"]
        return "val " + ", ".join(f"{name} {row[name]:.1f}" for name in shown)

    def _seed(self, *place: int, rank: int = 0) -> None:
        sequence = np.random.SeedSequence(self._config.seed, spawn_key=place)
        seed = int(sequence.generate_state(rank + 1)[rank])
        torch.manual_seed(seed)  # Every device's too.
        seed_host(seed)

    def _diverged(self, symptom: str) -> DivergedError:
        return DivergedError(
            f"{symptom} at step {self.progress.total_steps}, so training has stopped. "
            f"Try a learning rate below {self._config.lr:g}, or --precision float32, with another --out."
        )


def _save(path: Path, state: State, progress: Progress) -> float:
    """Return when the next checkpoint is due."""
    start = time.monotonic()
    checkpoint.save(path, state, progress)
    end = time.monotonic()
    return end + min(max(CHECKPOINT_SECONDS, 100 * (end - start)), 10 * CHECKPOINT_SECONDS)
