"""One backbone's features on disk: a folder with the backbone, and a file for every few images."""

import hashlib
import logging
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, to_json
from multiceleba._util.locks import lock
from multiceleba._util.user_files import without_folder
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.record import Preprocessing
from multiceleba.loading.source import BatchSource
from reference_training.config.schema import Config
from reference_training.features.listing import features_folder, writable
from reference_training.networks.classifier import Architecture, Classifier, read_model, save_model
from reference_training.networks.identity import backbone_digests
from reference_training.networks.starting import starting_architecture, starting_model
from reference_training.networks.tensor_files import read_tensors, write_tensors
from reference_training.user_code.libraries import libraries
from reference_training.user_code.on_disk import source_digest

log = logging.getLogger("multiceleba.train")

PART_ROWS = 1024
_BATCH_PIXELS = {"cpu": 32 * 112**2, "other": 256 * 224**2}
_SOURCE = source_digest(
    ["multiceleba.sources", "multiceleba.loading", "reference_training.networks", __name__]
)
"""The code that decides features and their format."""


class FeatureCache:
    """The folder is named by the backbone, its input and the code, and each file by its images.

    Labels are in neither name, so benchmarks with the same images share their features.
    """

    def __init__(
        self,
        config: Config,
        rule: Preprocessing,
        device: torch.device,
        bfloat16: bool,
        root: PathLike | None,
        given: Any = None,
    ) -> None:
        self._config, self._root, self._given = config, root, given
        self._device, self._bfloat16 = device, bfloat16
        self._rule = replace(rule, size=config.resolution or rule.size)

    @cached_property
    def folder(self) -> Path:
        config, size = self._config, self._rule.size
        network, packages = backbone_digests(config, size, self._given)
        versions, sources = libraries(packages)
        if None in (digests := network | versions | sources).values():
            # Nothing would show that a later run has the same network.
            scratch = tempfile.mkdtemp()
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            return Path(scratch)
        settings = [without_folder(config.model), config.pretrained, config.input_scale, config.grid]
        described = to_json([_SOURCE, settings, self._rule, self._bfloat16, digests])
        model = re.sub(r"[^A-Za-z0-9_]+", "-", without_folder(config.model))[:60]
        return features_folder(self._root) / f"{model}-{size}px-{hashlib.sha256(described).hexdigest()[:12]}"

    def of(self, split: Split) -> torch.Tensor:
        """A row for each image, on the host. Only the parts that are missing or damaged are computed."""
        parts = np.split(np.arange(len(split)), range(PART_ROWS, len(split), PART_ROWS))
        source = BatchSource(split, self._rule.size, self._device, cached=False, channels_last=True)
        name = split.images_digest[:16]
        bar = tqdm(desc=f"{split.name} features", total=len(split), unit=" images", delay=2, disable=None)

        def part(number: int, rows: np.ndarray) -> torch.Tensor:
            features = self._kept(
                f"{name}-{number}.safetensors",
                lambda path: read_tensors(path)[0]["features"],
                lambda path: write_tensors(path, {"features": self._computed(source, rows, bar)}, {}),
            )
            bar.update(rows[-1] + 1 - bar.n)
            return features

        with bar:
            return torch.cat([part(number, rows) for number, rows in enumerate(parts)])

    def backbone(self) -> tuple[dict[str, torch.Tensor], Architecture]:
        """Its weights and its description, without the time that making the network takes."""
        tensors, architecture = self._kept(
            "backbone.safetensors", read_model, lambda path: save_model(self._encoder, path)
        )
        return {name: t for name, t in tensors.items() if not name.startswith("head.")}, architecture

    def _kept[T](self, name: str, read: Callable[[Path], T], write: Callable[[Path], None]) -> T:
        with suppress(UserError):
            return read(self.folder / name)
        path = writable(self.folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock(path.with_name(".lock")):
            with suppress(UserError):  # Another process may have written it meanwhile.
                return read(path)
            write(path)
        return read(path)

    @cached_property
    def _encoder(self) -> Classifier:
        log.info("Computing features. They are kept in %s", writable(self.folder))
        architecture = starting_architecture(self._config, self._rule, num_classes=1)
        with torch.random.fork_rng([]):  # Weights that are random are the same for every seed.
            torch.default_generator.manual_seed(0)
            model = starting_model(architecture, self._config, self._bfloat16, self._given)
        model.place(self._device)
        return model.eval()

    @torch.no_grad()
    def _computed(self, source: BatchSource, rows: np.ndarray, bar: tqdm) -> torch.Tensor:
        size = max(2, _BATCH_PIXELS.get(self._device.type, _BATCH_PIXELS["other"]) // self._rule.size**2)
        batches = []
        for batch in np.split(rows, range(size, len(rows), size)):
            batches.append(self._encoder.features(source.fetch(batch)))
            bar.update(len(batch))
        features = torch.cat(batches)
        if not features.isfinite().all():
            raise UserError(f"The features of {self._config.model} are not finite. Try --precision float32.")
        return features
