"""The paper's method: group weights by multi-objective optimisation (Kim et al., 2024)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from multiceleba._util.errors import UserError
from reference_training.config.schema import AVERAGED_ADAMW, DECAYED_SGD, Config, Count, NonNegative
from reference_training.data.split import Batch, GroupBy, Sampler
from reference_training.engine.method import Method
from reference_training.methods import WeightRule
from reference_training.weighting.base import Weighting
from reference_training.weighting.gradnorm import GradNormWeighting
from reference_training.weighting.losses import Reduction
from reference_training.weighting.mgda import MGDAWeighting
from reference_training.weighting.moco import MoCoWeighting
from reference_training.weighting.moo import MOOWeighting, authors_reduction


@dataclass
class MOO(Method, name="moo", distributed=True):
    """Settings of moo, with the ablations of the paper's Tables 7 to 9."""

    rule: WeightRule = "moo"
    """How the weights move. losses and gradient keep one term of equation 4; mgda is the exact solver."""
    grouping: GroupBy = "pattern"
    """What a group is: a G/C pattern, that and a class, bias values, or those and a class."""
    group_loss: Literal["auto", "sum", "mean"] = "auto"
    """How a group's classes are joined. auto, as the authors: sum for two classes and up to two biases."""
    weight_lr: NonNegative = 0.01
    """The weights' learning rate, the paper's eta2."""
    update_period: Count = 10
    """Steps between updates, the paper's U. mgda, gradnorm and moco update on every step."""
    gradient_term: NonNegative = 1.0
    """The constant c of equation 5."""
    form: Literal["libmtl", "original"] = "libmtl"
    """For the rules gradnorm and moco: whose version of them to run."""

    uses_bias_labels = True
    recipes = (DECAYED_SGD | {"lr": 6e-4, "weight_decay": 1.0}, AVERAGED_ADAMW)  # Its loss sums two classes.
    # The group weights run away when gradients are noisy, so their rate falls with the batch size.
    presets = {"quick": recipes[0] | {"weight_lr": 0.0012}}
    search = {"weight_lr": (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)}

    def searched(self, config: Config) -> dict[str, tuple[Any, ...]]:
        return {} if self.rule in ("fixed", "mgda", "moco") else self.search

    def setup(self) -> None:
        self.groups = self.data.groups(self.grouping)
        self.weighting = self._weighting().to(self.device)

    def restart(self) -> None:
        # A compiled graph cannot be walked backwards once for each group.
        self.model = self.context.new_model(
            may_compile=self.rule not in ("mgda", "gradnorm", "moco"), **self.network
        )
        self.optimizer = self.context.new_optimizer(self.model)

    def sampler(self) -> Sampler:
        return self.data.balanced(
            self.data.groups("cell").labels if self.grouping == "pattern" else self.groups.labels
        )

    def step(self, batch: Batch) -> torch.Tensor:
        loss = self.weighting.backward(self.model, batch.images, batch.targets, self.groups.of(batch))
        self.optimizer.step()
        return loss

    def group_weights(self) -> dict[str, float]:
        return dict(zip(self.groups.names, self.weighting.weights.tolist(), strict=True))

    def _reduction(self) -> Reduction:
        if self.grouping != "pattern":
            if self.group_loss == "sum":
                raise UserError("Only a pattern's loss is a sum over classes. Leave out --group-loss.")
            return "pooled"
        if self.group_loss == "auto":
            return authors_reduction(self.data.num_classes, self.data.bias_values.shape[1])
        return self.group_loss

    def _weighting(self) -> Weighting:
        count, reduction, softmax = len(self.groups), self._reduction(), self.form == "libmtl"
        match self.rule:
            case "fixed":
                return Weighting(count, reduction)
            case "mgda":
                return MGDAWeighting(count, reduction)
            case "gradnorm":
                return GradNormWeighting(count, self.weight_lr, reduction, softmax)
            case "moco":
                trained = sum(p.numel() for p in self.model.parameters() if p.requires_grad)
                return MoCoWeighting(count, trained, reduction, softmax)
        return MOOWeighting(
            count,
            self.weight_lr,
            self.update_period,
            steps_per_epoch=self.context.steps_per_epoch,
            reduction=reduction,
            loss_term=float(self.rule != "gradient"),
            gradient_term=self.gradient_term * (self.rule != "losses"),
            compile=self.context.hardware.compile,
        )
