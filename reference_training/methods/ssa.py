"""SSA: GroupDRO on bias labels spread from validation (Nam et al., 2022). TRAINS ON VALIDATION."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.config.schema import Fraction, Positive, SeveralCount
from reference_training.data.split import Batch
from reference_training.engine.method import Stage, descend
from reference_training.methods._robust import Robust

_CHECKS_PER_FOLD = 4


@dataclass
class SSA(Robust, name="ssa"):
    """Settings of ssa. Half of validation fits the bias predictors, and half chooses their weights."""

    folds: SeveralCount = 3
    """Each part of the training set is labelled by a predictor that trained on the others."""
    fold_share: Positive = 0.25
    """A predictor's length of training, as a share of epochs or steps, and on top of them."""
    confidence: Fraction = 0.95
    """tau: what a pseudo-label of the smallest group needs."""

    trains_on_validation = True
    presets = {"paper": {"weight_decay": 0.1}, "quick": {"steps": 200, "fold_share": 0.15}}

    def setup(self) -> None:
        val = self.context.val
        self.value_counts = [len(bias.values) for bias in val.biases]
        self.val_values = torch.tensor(val.bias_values, device=self.device)
        self.val_cells = self.cells(val.targets, self.val_values)
        # As the smallest group, a cell that validation lacks would leave no room for any other.
        self.no_counts = torch.full((val.num_cells,), math.inf, device=self.device)
        self.no_counts[self.val_cells] = 0

    def stages(self) -> Iterator[Stage]:
        rng = np.random.default_rng(self.context.config.seed)
        halves = np.array_split(rng.permutation(len(self.context.val)), 2)
        folds = rng.permutation(len(self.data)) % self.folds
        steps = math.ceil(self.fold_share * self.context.steps)
        values = np.empty((len(self.data), len(self.value_counts)), dtype=np.int64)
        for fold in np.unique(folds):
            self.predictor = self.context.new_model(num_classes=sum(self.value_counts))
            self.predictor_optimizer = self.context.new_optimizer(self.predictor)
            self.kept, self.kept_score = copy.deepcopy(self.predictor), torch.zeros((), device=self.device)
            step = partial(self.predictor_step, halves, steps)
            yield Stage(self.data.ordinary(copies=folds != fold), steps, selects=False, step=step)
            rows = np.flatnonzero(folds == fold)
            values[rows] = self.guess(self.data.outputs(self.kept, rows=rows))[0].cpu().numpy()
        del self.predictor, self.predictor_optimizer, self.kept
        cells = self.context.val.cells_of(self.data.classes, values)
        self.weigh(self.data.inferred_groups(cells[:, None], "cell {}"))
        yield from super().stages()

    def predictor_step(self, halves: list[np.ndarray], steps: int, batch: Batch) -> Tensor:
        drawn = halves[0][torch.randint(len(halves[0]), (len(batch.rows),)).numpy()]
        labelled = self.context.val.batch(drawn, batch.step)
        known = self.val_values[labelled.rows]
        supervised, unlabelled = self.predictor(torch.cat([labelled.images, batch.images])).chunk(2)
        guessed, confidence = self.guess(unlabelled.detach())
        counts = self.no_counts.index_add(0, self.val_cells[labelled.rows], torch.ones_like(confidence))
        counts = F.pad(counts, (0, len(guessed)), value=math.inf)  # For guesses that fit no cell.
        chosen = accepted(counts, self.cells(batch.targets, guessed), confidence, self.confidence)
        spread = (chosen * self.losses(unlabelled, guessed)).sum() / chosen.sum().clamp(min=1)
        loss = descend(self.losses(supervised, known).mean() + spread, self.predictor_optimizer)
        if (steps - 1 - batch.step) % math.ceil(steps / _CHECKS_PER_FOLD) == 0:
            self.keep_if_best(halves[1])
        return loss

    @torch.no_grad()
    def keep_if_best(self, rows: np.ndarray) -> None:
        guessed = self.guess(self.context.val.outputs(self.predictor, rows=rows))[0]
        score = (guessed == self.val_values[self.context.val.on_device(rows)]).float().mean()
        for kept, new in zip(
            self.kept.state_dict().values(), self.predictor.state_dict().values(), strict=True
        ):
            kept.copy_(torch.where(score >= self.kept_score, new, kept))
        self.kept_score = torch.maximum(self.kept_score, score)

    def guess(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each bias's likeliest value, and the chance that all of them are right."""
        best = [part.softmax(dim=1).max(dim=1) for part in logits.split(self.value_counts, dim=1)]
        return torch.stack([b.indices for b in best], dim=1), torch.stack([b.values for b in best]).prod(
            dim=0
        )

    def losses(self, logits: Tensor, values: Tensor) -> Tensor:
        parts = zip(logits.split(self.value_counts, dim=1), values.T, strict=True)
        return torch.stack([F.cross_entropy(*part, reduction="none") for part in parts]).sum(dim=0)

    def cells(self, targets: Tensor, values: Tensor) -> Tensor:
        return self.data.on_device(self.context.val.cells_of(targets.cpu().numpy(), values.cpu().numpy()))


def accepted(labelled_counts: Tensor, groups: Tensor, confidence: Tensor, threshold: float) -> Tensor:
    """The smallest group takes its confident images. The others take their best, until they are as large."""
    in_smallest = groups == labelled_counts.argmin()
    confident = in_smallest & (confidence >= threshold)
    room = labelled_counts.min() + confident.sum() - labelled_counts[groups]
    order = confidence.argsort(descending=True).argsort()
    ranks = ((groups[:, None] == groups) & (order[:, None] > order)).sum(dim=1)
    return torch.where(in_smallest, confident, ranks < room)
