"""SelecMix: mix pairs whose class and bias disagree, as a biased network sees it (Hwang et al., 2022)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reference_training.config.schema import Positive
from reference_training.data.split import Batch
from reference_training.engine.method import descend
from reference_training.methods._selective_mixup import SelectiveMixup
from reference_training.parts.contrastive import equal_pairs, log_chances, pair_loss, projection_head


@dataclass
class SelecMix(SelectiveMixup, name="selecmix"):
    """Settings of selecmix. For the variant with bias labels, see selecmix-labels."""

    temperature: Positive = 0.2
    """The temperature of the biased network's contrastive loss."""

    presets = {
        "paper": {"optimizer": "adam", "lr": 1e-4, "weight_decay": 0, "batch_size": 64},
        "quick": {"steps": 130, "eval_every": 26},
    }

    def setup(self) -> None:
        super().setup()
        self.judge = self.context.new_model()
        self.projection = projection_head([self.judge.width, 512, 128]).to(self.device)
        self.judge_optimizer = self.context.new_optimizer(nn.ModuleList([self.judge, self.projection]))

    @torch.no_grad()
    def preference(self, pool: Batch, count: int, alike: bool) -> Tensor:
        points = F.normalize(self.projection(self.judge.features(pool.images)), dim=1)
        return (1 if alike else -1) * points[:count] @ points.T

    def step(self, batch: Batch) -> Tensor:
        loss, own = super().step(batch), batch.head(self.context.config.batch_size)
        descend(
            self.judge_loss(self.projection(self.judge.features(own.images)), own.targets),
            self.judge_optimizer,
        )
        return loss

    def judge_loss(self, points: Tensor, targets: Tensor) -> Tensor:
        """Supervised contrast that favours the pairs that are close already, as GCE does easy images."""
        log_chance = log_chances(points, self.temperature)
        return pair_loss(
            self.gce_q * (self.gce_q * log_chance.detach()).exp() * log_chance, equal_pairs(targets)
        )
