"""Saliency maps by occlusion, which asks nothing of a network: neither gradients nor a certain layer."""

from pathlib import Path

import numpy as np
import torch
from captum.attr import Occlusion
from tqdm import tqdm

from multiceleba.benchmark.benchmark import Split
from reference_training.networks.classifier import load_model
from reference_training.runs.folder import RunFolder
from reference_training.runs.predict import prepare

_STEPS = 8  # The patch moves by this part of the side, and is twice as wide.
_BATCH = 16


class Occluder:
    """A run's network on a split. A user's own network is loaded only if `model` names it."""

    def __init__(self, run: Path, split: Split, model: str | None, device: str | None) -> None:
        self._network = load_model(run, model=model)
        self._inputs = prepare(self._network, split, RunFolder(run).read_record(), device)
        self._targets = split.targets

    def __call__(self, rows: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """For each row, how far covering each place lowers the predicted class's lead on the true one."""
        pairs = np.stack([predicted, self._targets[rows]], axis=1)
        maps = []
        for start in tqdm(range(0, len(rows), _BATCH), desc="saliency maps", delay=2, disable=None):
            images = self._inputs.fetch(rows[start : start + _BATCH])
            step = max(1, images.shape[-1] // _STEPS)
            patch = min(2 * step, images.shape[-1])
            falls = Occlusion(self._lead).attribute(
                images,
                sliding_window_shapes=(3, patch, patch),
                strides=(3, step, step),
                additional_forward_args=torch.as_tensor(pairs[start : start + _BATCH], device=images.device),
            )
            maps.append(torch.nn.functional.avg_pool2d(falls[:, 0], step, ceil_mode=True).cpu().numpy())
        return np.concatenate(maps)

    def _lead(self, images: torch.Tensor, pairs: torch.Tensor) -> torch.Tensor:
        predicted, true = self._network(images).gather(1, pairs).T
        return predicted - true
