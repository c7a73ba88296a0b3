"""XRM's twins (Pezeshki et al., 2024): each learns from its own images, and relabels the other's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Twins(nn.Module):
    owned_by_first: Tensor
    labels: Tensor
    """The working labels."""

    def __init__(self, first: nn.Module, second: nn.Module, owned_by_first: Tensor, targets: Tensor) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.register_buffer("owned_by_first", owned_by_first)
        self.register_buffer("labels", targets.clone())

    def loss(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The owners' mean loss within each working label, summed. The labels then change."""
        first, second = self.first(inputs), self.second(inputs)
        is_firsts, labels = self.owned_by_first[rows, None], self.labels[rows]
        self._relabel(rows, second.where(is_firsts, first).detach())
        losses = F.cross_entropy(first.where(is_firsts, second), labels, reduction="none")
        return (losses / (labels[:, None] == labels).sum(dim=1)).sum()

    def _relabel(self, rows: Tensor, logits: Tensor) -> None:
        confidence, guesses = logits.softmax(dim=1).max(dim=1)
        classes = logits.shape[1]
        flips = torch.rand_like(confidence) < (classes * confidence - 1) / (classes - 1)
        # A row that is drawn twice takes its first outcome, so that the order of writing does not matter.
        first_places = (rows[:, None] == rows).int().argmax(dim=1)
        self.labels[rows] = guesses.where(flips, self.labels[rows])[first_places]
