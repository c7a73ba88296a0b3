"""The one training loop."""

import copy
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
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
from reference_training.engine.rules import RULES, Judge, Selection
from reference_training.engine.selection import Candidate, shortlist
from reference_training.engine.state.snapshot import State
from reference_training.networks.classifier import Classifier, move_average

log = logging.getLogger("multiceleba.train")

CHECKPOINT_SECONDS = 30
_STEPS_BETWEEN_SYNCS = 50

Observer = Callable[[Progress, np.ndarray | None], None]
"""Called after each row of the history, with the classes predicted for validation if the stage selects."""


class DivergedError(UserError):
    """The settings are at fault, so the same run would fail again."""


class Loop:
    """Trains a method stage by stage, and keeps the weights that validation likes best.

    All randomness is drawn anew from the seed, the stage, the step and the rank. A resumed run
    therefore repeats an unbroken one without any global generator's state being saved.
    """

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
        self._kept: dict[int, dict[str, torch.Tensor]] = {}
        """The weights of the candidates that may still win, by their positions, the best one's first."""
        self._replicas = Replicas(context.hardware.device)
        self._has_announced = self._replicas.rank > 0
        self._taken = {*point_metrics(val.targets, val), self._config.select, "step", "loss"}
        self.progress = Progress()

    def fit(self) -> Classifier:
        hardware = self._context.hardware
        hardware.tune_process(self._context.batch_pixels)
        with random_state_kept(hardware.device), self._replicas.averaging_gradients():
            self._seed()
            self._method.start(self._context)
            result = copy.deepcopy(self._method.model)
            for index, stage in enumerate(self._method.stages()):
                self._take_or_run(index, stage)
                self._seed(index)
        if not self._kept:
            raise UserError("The method has no stage with `selects=True`, so there is no result.")
        self._collect_logged()
        if self.progress.logged:  # After the last stage.
            history.add_row(self.progress)
        result.load_state_dict(next(iter(self._kept.values())))
        return result.eval()

    def result_with(self, weights: dict[str, torch.Tensor]) -> Classifier:
        """What `fit` gave, from its saved weights and without training."""
        with random_state_kept(self._context.hardware.device):
            self._seed()
            self._method.start(self._context)
        result = copy.deepcopy(self._method.model)
        result.load_state_dict({name: weights[name] for name in result.state_dict()})
        return result.eval()

    @property
    def selection(self) -> Selection:
        rule, best = self._judge.rule, next(iter(self._kept))
        return Selection(rule.name, rule.reads_bias_labels, self.progress.candidates[best])

    @cached_property
    def _judge(self) -> Judge:
        return RULES[self._config.select].on(self._val, self._method.inferred_groups)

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
        if stage.selects:
            _ = self._judge  # Before the stage moves the method, so that a resumed run has the same groups.
        model = self._method.model
        evaluated = copy.deepcopy(model) if self._config.averaging else model
        draws = Draws(stage.sampler, np.random.default_rng([self._config.seed, index]))
        roots = {"self": self._method, "average": evaluated, "kept": self._kept}
        state = State(roots | {"stage.step": stage.step, "sampler": draws.state})
        path = self._checkpoints and self._checkpoints / f"stage-{index + 1}.safetensors"
        self._begin(index, stage, draws, state, path)
        self._replicas.copy_first(state.modules)
        progress, saved_at = self.progress, time.monotonic()
        validations = self._validation_steps(stage.steps)
        pauses = sorted({*validations, *range(0, stage.steps, _STEPS_BETWEEN_SYNCS), 0})
        if not stage.steps:
            self._validate(stage, evaluated)
        elif progress.step < stage.steps and not (progress.stopped or self._has_announced):
            steps = max(stage.steps, 0 if stage.selects else self._context.steps) - progress.step
            trained = (p for o in state.optimizers for group in o.param_groups for p in group["params"])
            validated = steps // self._validation_period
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
                if path and is_first and (is_last or time.monotonic() - saved_at >= CHECKPOINT_SECONDS):
                    checkpoint.save(path, state, progress)
                    saved_at = time.monotonic()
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
        """Add a row to the history, keep the weights if they are the best, and return a summary."""
        progress = self.progress
        row = history.add_row(progress)
        if not stage.selects:
            self._observe(progress, None)
            return ""
        logits = self._context.val.outputs(model)
        if not logits.isfinite().all():
            raise self._diverged("The network's output is not finite")
        classes = logits.argmax(dim=1).cpu().numpy()
        row |= point_metrics(classes, self._val)
        candidate = self._judge.candidate(classes == self._val.targets, progress.total_steps)
        if self._config.select != "last":
            row[self._config.select] = candidate.score
        row |= {f"weight {name}": weight for name, weight in self._method.group_weights().items()}
        self._consider(candidate, model)
        self._observe(progress, classes)
        shown: list[str] = [name for name in ("unbiased", "worst") if name in row] or ["accuracy"]
        return "val " + ", ".join(f"{name} {row[name]:.1f}" for name in shown)

    def _consider(self, candidate: Candidate, model: Classifier) -> None:
        progress, patience, newest = self.progress, self._config.patience, len(self.progress.candidates)
        progress.candidates.append(candidate)
        places = shortlist(progress.candidates, self._context.train.num_classes, {*self._kept, newest})
        if newest in places:
            self._kept[newest] = {name: t.to("cpu", copy=True) for name, t in model.state_dict().items()}
        kept = {place: self._kept[place] for place in places}
        self._kept.clear()
        self._kept |= kept
        progress.best_step = progress.candidates[places[0]].step
        # The choice may go back to an earlier candidate, which does not mean that progress ended there.
        leader = max(reversed(progress.candidates), key=lambda candidate: candidate.score)
        waited = (progress.total_steps - max(progress.best_step, leader.step)) / self._context.steps_per_epoch
        progress.stopped = patience is not None and waited >= patience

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
