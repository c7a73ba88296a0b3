"""Validating a run's checkpoints, and keeping those that may still win.

A large split would take longer than the training. So each checkpoint sees a fixed draw of it, a few finalists
see a larger one, and only the winner sees it all. No weights pass over an image twice.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Split
from multiceleba.scoring.metrics import defined_weights, metric_value, point_metrics
from reference_training.engine.checkpoint import Progress
from reference_training.engine.context import Context
from reference_training.engine.rules import RULES, Selection
from reference_training.engine.selection import Candidate, finalists, ranked, shortlist
from reference_training.networks.classifier import Classifier

FINAL_DRAW = 4
"""Times the images of the first draw."""
_WORTH_DRAWING = 10


class NotFiniteError(ArithmeticError):
    """A network's output is not."""


class Validation:
    def __init__(self, context: Context, val: Split) -> None:
        self._context, self._config, self._val = context, context.config, val
        self._rows = np.arange(len(val))
        self._kept: dict[int, dict[str, Tensor]] = {}
        """The weights of the candidates that may still win, by their positions, the best one's first."""
        self._logits: dict[int, np.ndarray] = {}
        """Theirs, for each row that they have seen. The other rows have NaN."""
        self.state = {"kept": self._kept, "logits": self._logits}

    def prepare(self, inferred: Callable[[], np.ndarray], left_out: ArrayLike = ()) -> None:
        """The first call settles the groups and the draw, so that all candidates are judged alike."""
        if not hasattr(self, "_judge"):
            self._judge = RULES[self._config.select].on(self._val, inferred, left_out)
            if (images := self._config.eval_images) and len(self._val) > _WORTH_DRAWING * images:
                self._rows = self._judge.draw(images, self._config.seed)

    @property
    def images(self) -> int:
        """How many each checkpoint sees."""
        return len(self._rows)

    def consider(self, model: Classifier, progress: Progress) -> tuple[dict[str, float], np.ndarray]:
        """Keep its weights if they may win. Return its metrics, and its classes for the rows that it saw."""
        newest, rows, rule = len(progress.candidates), self._rows, self._judge.rule
        classes = self._classes(newest, model, rows)
        hits = classes == self._val.targets[rows]
        progress.candidates.append(candidate := self._judge.candidate(hits, progress.total_steps, rows))
        choose = shortlist if self._is_whole or rule.score == "step" else finalists
        places = choose(progress.candidates, self._context.val.num_classes, {*self._kept, newest})
        if newest in places:
            self._kept[newest] = {name: t.to("cpu", copy=True) for name, t in model.state_dict().items()}
        self._keep_only(places, progress)
        metrics = point_metrics(classes, self._val) if self._is_whole else self._estimates(hits)
        return metrics | ({} if rule.score == "step" else {rule.name: candidate.score}), classes

    def conclude(self, model: Classifier, progress: Progress) -> tuple[Selection, np.ndarray]:
        """Give `model` the winner's weights. Return its score and its logits, on the whole split."""
        if not self._kept:
            raise UserError("The method has no stage with `selects=True`, so there is no result.")

        def judged(place: int, rows: np.ndarray) -> Candidate:
            model.load_state_dict(self._kept[place])
            hits = self._classes(place, model, rows) == self._val.targets[rows]
            return self._judge.candidate(hits, progress.candidates[place].step, rows)

        if not self._is_whole and len(places := sorted(self._kept)) > 1:
            rows = self._judge.draw(FINAL_DRAW * (self._config.eval_images or 0), self._config.seed)
            order = ranked([judged(place, rows) for place in places], self._context.val.num_classes)
            self._keep_only([places[order[0]]], progress)
        winner, rule = next(iter(self._kept)), self._judge.rule
        chosen = judged(winner, np.arange(len(self._val)))
        return rule.selection(self._val, chosen), self._logits[winner]

    @property
    def _is_whole(self) -> bool:
        return self.images == len(self._val)

    def _classes(self, place: int, model: Classifier, rows: np.ndarray) -> np.ndarray:
        logits = self._logits.get(place)
        if len(unseen := rows if logits is None else rows[np.isnan(logits[rows, 0])]):
            outputs = self._context.val.outputs(model, rows=unseen, progress="validation").cpu().numpy()
            if not np.isfinite(outputs).all():
                raise NotFiniteError
            blank = np.full((len(self._val), outputs.shape[1]), np.nan, outputs.dtype)
            self._logits.setdefault(place, blank)[unseen] = outputs
        return self._logits[place][rows].argmax(axis=1)

    def _keep_only(self, places: list[int], progress: Progress) -> None:
        """In place, since the checkpoints' state holds both."""
        held: dict[int, Any]
        for held in (self._kept, self._logits):
            staying = {place: held[place] for place in places if place in held}
            held.clear()
            held |= staying
        progress.best_step = progress.candidates[places[0]].step

    def _estimates(self, hits: np.ndarray) -> dict[str, float]:
        """The whole split's metrics, without those whose cells the draw has missed."""
        split, strata = self._val.scorable, self._judge.groups + 1
        drawn = strata[self._rows]
        stands_for = np.bincount(strata)[drawn] / np.bincount(drawn)[drawn]
        correct, sizes = (
            split.grouping.totals(split.cells[self._rows], weights)
            for weights in (stands_for * hits, stands_for)
        )
        accuracy = 100 * correct / np.where(sizes, sizes, np.nan)
        metrics = {
            name: float(metric_value(name, weights, accuracy)) for name, weights in defined_weights(split)
        }
        metrics["accuracy"] = 100 * float(np.average(hits, weights=stands_for))
        return {name: value for name, value in metrics.items() if not math.isnan(value)}
