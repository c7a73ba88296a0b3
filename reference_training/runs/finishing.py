"""What is done in a run's folder: training and validation, then the test split, once."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from multiceleba._util.errors import UserError
from multiceleba._util.files import to_json, write_atomically
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.exports.sheet import sheet_png
from multiceleba.loading.ranks import rank
from multiceleba.predictions.writing import from_logits, predictions_csv
from multiceleba.scoring.scores import score
from reference_training import methods
from reference_training.engine.checkpoint import Progress
from reference_training.engine.context import Context
from reference_training.engine.loop import Loop
from reference_training.engine.method import Method
from reference_training.engine.rules import RULES, Rule, Selection
from reference_training.networks.classifier import Classifier, save_model
from reference_training.networks.tensor_files import read_tensors
from reference_training.runs.folder import RunFolder
from reference_training.runs.trackers import Row

_SHEET_GROUPS = 40


@dataclass(frozen=True)
class Finisher:
    """Every rank trains and predicts. Only rank 0 writes."""

    method: Method
    context: Context
    benchmark: Benchmark
    folder: RunFolder
    send: Callable[[list[Row]], None]
    """To the trackers."""

    def train(self, scores_test: bool, shared_stages: Path | None) -> None:
        val, folder = self._split("val").scorable, self.folder
        loop = Loop(self.method, self.context, val, self._observe, folder.checkpoints, shared_stages)
        try:
            model = loop.fit()
        except torch.cuda.OutOfMemoryError:
            raise UserError("The GPU is out of memory. Lower --batch-size or --resolution.") from None
        self._observe(loop.progress)
        if self.context.config.features and not scores_test:
            save_model(model, folder.head)
        elif rank() == 0:
            self.context.feed.save(model, folder.model)
        logits = {"val": torch.from_numpy(loop.logits)}
        if scores_test:
            logits["test"] = self._test_logits(model)
        if rank() > 0:
            return
        title = f"{methods.name_of(type(self.method))} on {self.benchmark.record.title}"
        folder.write_plots(loop.progress.history, val.grouping.group_names, title)
        self._write_contact_sheet(title)
        choice = {
            "selected_step": loop.progress.best_step,
            "selection": loop.selection,
            "standing": self._standing(loop.selection, val, logits["val"]),
        }
        self._finish(choice, logits, loop.progress.history)

    def add_test(self) -> None:
        """To a sweep's trial, from its saved weights."""
        loop = Loop(self.method, self.context, self._split("val").scorable, self._observe)
        folder, is_head = self.folder, self.context.config.features
        model = loop.result_with(read_tensors(folder.head if is_head else folder.model)[0])
        logits = {"test": self._test_logits(model)}
        if is_head:
            self.context.feed.save(model, folder.model)
            folder.head.unlink()
        self._finish(folder.read_scores(), logits, folder.read_history())

    def _write_contact_sheet(self, title: str) -> None:
        train = self._split("train")
        groups = {
            f"{train.grouping.target.values[target]}: {len(rows):,}\n{description}": rows
            for (target, description), rows in islice(self.method.contact_sheet().items(), _SHEET_GROUPS)
        }
        if groups:
            write_atomically(self.folder.inferred_groups, sheet_png(train, groups, title))

    def _standing(self, selection: Selection, val: Split, logits: torch.Tensor) -> Selection:
        """What a sweep compares: the score that chose the weights, unless they are simply the last."""
        if selection.rule != "last":
            return selection
        name = self.method.judged_by or self.benchmark.record.metric
        rule = RULES.get(name, Rule(name, "cells", "metric"))
        rule = rule if rule.fits(val) else RULES["accuracy"]
        hits = logits.argmax(dim=1).cpu().numpy() == val.targets
        judge = rule.on(val, self.method.inferred_groups, self.method.fitted_validation_rows())
        return rule.selection(val, judge.candidate(hits, selection.chosen.step))

    def _test_logits(self, model: Classifier) -> torch.Tensor:
        return self.context.feed.examples("test", with_bias_labels=False).outputs(model, progress="test")

    def _finish(self, scores: dict[str, Any], logits: dict[str, torch.Tensor], history: list[Row]) -> None:
        for name, outputs in logits.items():
            split, made = self._split(name), from_logits(outputs.cpu().numpy())
            write_atomically(self.folder.predictions(name), predictions_csv(split, made.classes, made.scores))
            scores[name] = score(split, [made]).to_dict()
        final = {
            f"final/{metric}_{name}": estimate["value"]
            for name in ("val", "test")
            if name in scores
            for metric, estimate in scores[name]["metrics"].items()
        }
        self.send(
            [*history, {"step": history[-1]["step"], "selected_step": scores["selected_step"], **final}]
        )
        write_atomically(self.folder.scores, to_json(scores))
        self.folder.finish()

    def _observe(self, progress: Progress, validated: Any = None) -> None:
        if rank() == 0:
            if self.context.config.snapshots and validated is not None:
                path = self.folder.snapshots / f"step-{progress.total_steps}.safetensors"
                self.context.feed.save(self.method.model, path)
            self.folder.write_history(progress.history)
            self.send(progress.history)

    def _split(self, name: str) -> Split:
        return self.benchmark.split(name, self.context.config.biases)
