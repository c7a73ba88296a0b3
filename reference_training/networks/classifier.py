"""The classifier: building it, and saving and loading its weights."""

from bisect import bisect
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from multiceleba._util.errors import UserError, counted
from multiceleba._util.files import (
    BLANK_SEAL,
    PathLike,
    existing,
    from_json,
    from_versioned_json,
    has_whole_seal,
    sealed,
    write_atomically,
)
from multiceleba.benchmark.record import Preprocessing, preprocessing_of_version_1
from multiceleba.loading.preprocess import Normalisation
from reference_training.config.schema import MODEL_FILE
from reference_training.networks.backbones import SideBySide, make_backbone

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Architecture:
    model: str
    num_classes: int
    inputs: Preprocessing
    """How its images are prepared, and at what size."""
    own_normalisation: bool = True
    """The backbone gets the normalisation of its pretraining, whatever the benchmark's is."""
    input_scale: float = 1.0
    """As in `Config`."""
    encoders: int = 1
    """Backbones side by side."""
    unit_features: bool = False
    hidden_head: int | None = None
    """The width of a hidden layer in the head, which then has no bias terms."""
    format_version: int = FORMAT_VERSION


class Classifier(nn.Module):
    """A backbone and a head, from the loader's images to float32 logits."""

    not_saved = ("mixed_precision",)  # Each machine chooses its own.
    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, architecture: Architecture, pretrained: bool = False, bfloat16: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.mixed_precision = bfloat16
        name, size = architecture.model, architecture.inputs.size
        made = [make_backbone(name, size, pretrained) for _ in range(architecture.encoders)]
        backbones, widths = zip(*made, strict=True)
        self.backbone: nn.Module = SideBySide(backbones) if len(made) > 1 else backbones[0]
        self.width: int = sum(widths)
        """The number of features."""
        self.head: Any = _head(self.width, architecture.hidden_head, architecture.num_classes)
        pretraining = getattr(backbones[0], "pretrained_cfg", {}) if architecture.own_normalisation else {}
        ours = architecture.inputs
        theirs = Normalisation(pretraining.get("mean", ours.mean), pretraining.get("std", ours.std))
        scale, shift = theirs.affine_from(Normalisation(ours.mean, ours.std))
        self._renormalises = bool((scale != 1).any() or shift.any())
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", shift, persistent=False)

    def precision(self, device: torch.device) -> AbstractContextManager[Any]:
        return torch.autocast(device.type, torch.bfloat16) if self.mixed_precision else nullcontext()

    def features(self, images: torch.Tensor) -> torch.Tensor:
        if self._renormalises:
            images = images * self.scale + self.shift
        if self.architecture.input_scale != 1:
            images = images * self.architecture.input_scale
        with self.precision(images.device):
            features = self.backbone(images)
        features = features.float() if self.mixed_precision else features
        return F.normalize(features, dim=1) if self.architecture.unit_features else features

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images))

    def freeze(self, share: float) -> None:
        """Stop training the first tensors of each backbone, up to that share of its weights."""
        for backbone in self.backbones():
            ends = list(accumulate(parameter.numel() for parameter in backbone.parameters()))
            for parameter in islice(backbone.parameters(), bisect(ends, share * ends[-1])):
                parameter.requires_grad_(False)

    def load_backbone(self, path: Path) -> None:
        """Take the backbone's weights from a timm or torchvision model's file, or from a run's."""
        tensors = {name.removeprefix("backbone."): value for name, value in read_tensors(path)[0].items()}
        backbones = self.backbones()
        needed = {name: v.shape for name, v in backbones[0].state_dict().items() if "num_batches" not in name}
        if wrong := [name for name in needed if getattr(tensors.get(name), "shape", None) != needed[name]]:
            raise UserError(
                f"{path} does not fit {self.architecture.model}: it lacks {counted(len(wrong), 'tensor')} "
                f"of the right shape, such as {wrong[0]}."
            )
        for backbone in backbones:
            backbone.load_state_dict(tensors, strict=False)

    def backbones(self) -> list[nn.Module]:
        return list(self.backbone) if isinstance(self.backbone, SideBySide) else [self.backbone]


def _head(width: int, hidden: int | None, num_classes: int) -> nn.Module:
    if hidden is None:
        return nn.Linear(width, num_classes)
    return nn.Sequential(
        nn.Linear(width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, num_classes, bias=False)
    )


def save_model(model: Classifier, path: Path) -> None:
    write_tensors(path, model.state_dict(), model.architecture)


def load_model(path: PathLike, device: str | torch.device = "cpu", model: Any = None) -> Classifier:
    """The network that a run chose, in evaluation mode. `path` is the run's folder or its weights file.

    It takes the batches of `MultiCelebA.loader(size=model.architecture.inputs.size)`.
    """
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    tensors, record = read_tensors(file)
    architecture = from_versioned_json(record, Architecture, FORMAT_VERSION, file, _of_version_1)
    if model is not None:
        raise UserError(f"{file} holds all of its network, {architecture.model}. Name no model.")
    classifier = Classifier(architecture)
    classifier.load_state_dict(tensors)
    return classifier.to(device).eval()


def _of_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"inputs": preprocessing_of_version_1(fields["inputs"]), "format_version": FORMAT_VERSION}


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], record: Any) -> None:
    """Save tensors, with the file's checksum and `record` as JSON in its metadata."""
    packed = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    # Under one key: several are stored in a random order, and equal runs should give equal files.
    text = msgspec.json.encode({"checksum": BLANK_SEAL} | msgspec.to_builtins(record)).decode()
    write_atomically(path, sealed(safetensors.torch.save(packed, {"multiceleba": text})))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], bytes]:
    """The tensors of any safetensors file, and its record if it is one of ours."""
    try:
        with safetensors.safe_open(existing(path), framework="pt") as file:
            metadata = file.metadata() or {}
        record = from_json(metadata.get("multiceleba", "{}"), dict, path)
        # Either sign will do, since damage may have hit the other. Version 1 and foreign files have neither.
        is_sealed = record.pop("checksum", None) or "multiceleba-crc32" in str(metadata)
        if is_sealed and not has_whole_seal(path.read_bytes()):
            raise UserError(f"{path} is damaged: its checksum is wrong. Copy it again, or repeat its run.")
        return safetensors.torch.load_file(path), msgspec.json.encode(record)
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is not a whole safetensors file ({error}). Pickled weights (.pt, .pth) can run code, so "
            "they are not read: convert one you trust with safetensors.torch.save_file(torch.load(old), new)."
        ) from None


@torch.no_grad()
def move_average(average: nn.Module, model: nn.Module, decay: float) -> None:
    pair = (average, model)
    old, new = ([t for t in (*m.parameters(), *m.buffers()) if t.is_floating_point()] for m in pair)
    torch._foreach_lerp_(old, new, 1 - decay)
