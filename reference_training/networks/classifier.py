"""The classifier: building it, and saving and loading its weights."""

import copy
from bisect import bisect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from multiceleba._util.errors import UserError
from multiceleba._util.files import (
    PathLike,
    from_versioned_json,
)
from multiceleba.benchmark.record import Preprocessing, preprocessing_of_version_1
from multiceleba.loading.preprocess import Normalisation
from reference_training.config.schema import MODEL_FILE
from reference_training.networks import from_user, hub
from reference_training.networks.backbones import SideBySide, Standardise
from reference_training.networks.factories import Request, factory_of, make_backbone, public_name
from reference_training.networks.pooling import grid_width, on_grid
from reference_training.networks.tensor_files import read_record, read_tensors, write_tensors
from reference_training.networks.weights import load_weights
from reference_training.networks.window import Window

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
    grid: int = 0
    """As in `Config`."""
    windowed: bool = False
    """The backbone sees only a box of the image, which is stored with the weights."""
    standardised: bool = False
    """Its head was trained on cached features, and expects them standardised."""
    adapter: int | None = None
    """The width of a layer after those, for a method that shapes features. Each encoder has one."""
    unit_features: bool = False
    hidden_head: int | None = None
    """The width of a hidden layer in the head, which then has no bias terms."""
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """The mean and deviation that the backbone gets. This and the next are set as the network is made."""
    blueprint: dict[str, Any] | None = None
    """What its factory needs beside the name, such as the Hub's configuration."""
    witness: tuple[float, ...] = ()
    """In the file of a user's network, what it computed on a fixed image."""
    format_version: int = FORMAT_VERSION


class Classifier(nn.Module):
    """A backbone and a head, from the loader's images to float32 logits."""

    not_saved = ("mixed_precision", "_input_scale")  # The machine and the architecture decide them.
    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(
        self, architecture: Architecture, pretrained: bool = False, bfloat16: bool = False, given: Any = None
    ) -> None:
        super().__init__()
        self.mixed_precision = bfloat16
        input_scale = architecture.input_scale
        request = Request(architecture.inputs.size, pretrained, architecture.blueprint, given, input_scale)
        self._input_scale = 1 if factory_of(architecture.model).scales_inputs else input_scale
        adapter, encoders = architecture.adapter, architecture.encoders
        made = [make_backbone(architecture.model, request) for _ in range(1 if adapter else encoders)]
        backbones, widths = zip(*made, strict=True)
        if architecture.grid:
            widths = tuple(grid_width(b, architecture.inputs.size, architecture.grid) for b in backbones)
        self.backbone: nn.Module = SideBySide(backbones) if len(made) > 1 else backbones[0]
        self.width: int = encoders * adapter if adapter else sum(widths)
        """The number of features."""
        if architecture.windowed:
            self.window = Window()
        if architecture.standardised:
            self.standardise = Standardise(widths[0])
        if adapter:
            self.adapter = nn.Sequential(nn.Linear(widths[0], self.width), nn.ReLU())
        self.head: Any = _head(self.width, architecture.hidden_head, architecture.num_classes)
        theirs, ours = _normalisation(architecture, backbones[0]), architecture.inputs
        blueprint = getattr(backbones[0], "blueprint", None)
        self.architecture = replace(architecture, normalisation=theirs, blueprint=blueprint)
        scale, shift = Normalisation(*theirs).affine_from(Normalisation(ours.mean, ours.std))
        self._renormalises = bool((scale != 1).any() or shift.any())
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", shift, persistent=False)

    def place(self, device: torch.device) -> None:
        """Move it there, in the faster memory layout unless it is a user's, whose `view` might then fail."""
        layout = (
            torch.preserve_format if factory_of(self.architecture.model).is_users else torch.channels_last
        )
        self.to(device, memory_format=layout)  # type: ignore[call-overload]

    def precision(self, device: torch.device) -> AbstractContextManager[Any]:
        return torch.autocast(device.type, torch.bfloat16) if self.mixed_precision else nullcontext()

    def features(self, images: torch.Tensor) -> torch.Tensor:
        if self.architecture.windowed:
            images = self.window(images)
        if self._renormalises:
            images = images * self.scale + self.shift
        if self._input_scale != 1:
            images = images * self._input_scale
        with self.precision(images.device):
            if grid := self.architecture.grid:
                features = torch.cat([on_grid(part, images, grid) for part in self.backbones()], dim=1)
            else:
                features = self.backbone(images)
        features = features.float() if self.mixed_precision else features
        features = self.standardise(features) if self.architecture.standardised else features
        features = self.adapter(features) if self.architecture.adapter else features
        return F.normalize(features, dim=1) if self.architecture.unit_features else features

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images))

    def freeze(self, share: float) -> None:
        """Stop training the first tensors of each backbone, up to that share of its weights."""
        for backbone in self.backbones():
            ends = list(accumulate(parameter.numel() for parameter in backbone.parameters()))
            for parameter in islice(backbone.parameters(), bisect(ends, share * max(ends, default=0))):
                parameter.requires_grad_(False)

    def load_backbone(self, path: Path) -> None:
        for backbone in self.backbones():
            load_weights(backbone, path, self.architecture.model)
        if self.architecture.windowed:
            self.window.box.copy_(read_tensors(path)[0].get("window.box", self.window.box))

    def backbones(self) -> list[nn.Module]:
        return list(self.backbone) if isinstance(self.backbone, SideBySide) else [self.backbone]


def _head(width: int, hidden: int | None, num_classes: int) -> nn.Module:
    if hidden is None:
        return nn.Linear(width, num_classes)
    return nn.Sequential(
        nn.Linear(width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, num_classes, bias=False)
    )


def _normalisation(architecture: Architecture, backbone: nn.Module) -> Any:
    if architecture.normalisation:
        return architecture.normalisation
    theirs = getattr(backbone, "pretrained_cfg", {}) if architecture.own_normalisation else {}
    values = [theirs.get(name, getattr(architecture.inputs, name)) for name in ("mean", "std")]
    with suppress(TypeError, ValueError, RuntimeError):
        mean, std = (torch.as_tensor(value, dtype=torch.float64).flatten().expand(3) for value in values)
        if mean.isfinite().all() and (std > 0).all():
            return tuple(mean.tolist()), tuple(std.tolist())
    raise UserError(f"{architecture.model} must have 3 means and 3 positive deviations, not {values}.")


def save_model(model: Classifier, path: Path) -> None:
    architecture, name = model.architecture, model.architecture.model
    if factory_of(name).is_users:
        backbone = copy.deepcopy(model.backbone).cpu()
        architecture = replace(architecture, witness=from_user.witness(backbone, architecture.inputs.size))
    write_tensors(
        path, model.state_dict(), replace(architecture, model=public_name(name, hub.is_local(name)))
    )


def load_model(
    path: PathLike, device: str | torch.device = "cpu", model: str | Callable[..., Any] | None = None
) -> Classifier:
    """The network that a run chose, in evaluation mode. It needs no network access.

    It takes the batches of `MultiCelebA.loader(size=model.architecture.inputs.size)`.

    Args:
        path: The run's folder, or its weights file.
        model: For a run on your own network, that network again: `"file.py:function"`, a function, or a
            module, which is copied. Code that only the run's files name is never run.
    """
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    tensors, architecture = read_model(file)
    name, is_users = architecture.model, factory_of(architecture.model).is_users
    if is_users and model is None:
        raise UserError(
            f"{file} was trained on the network {name!r}, and loading runs no code that you have not named. "
            "Name it again: load_model(run, model=...) takes a module or 'FILE.py:FUNCTION', and a command "
            "takes --model FILE.py:FUNCTION."
        )
    if model is not None and not is_users:
        raise UserError(f"{file} describes all of its network, {name!r}. Name no model.")
    classifier = Classifier(architecture, given=from_user.named_by_user(model))
    cure = "Use the code and libraries that it was trained with."
    try:
        classifier.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"{file} does not fit this network: {str(error)[:300]}\n{cure}") from None
    if is_users:
        computed = from_user.witness(classifier.backbone, architecture.inputs.size)
        if not from_user.agree(architecture.witness, computed):
            raise UserError(
                f"With the weights in {file}, this network computes other things than {name!r}. {cure}"
            )
    return classifier.to(device).eval()


def read_model(file: Path) -> tuple[dict[str, torch.Tensor], Architecture]:
    tensors, record = read_tensors(file)
    return tensors, _architecture(record, file)


def described_model(file: Path) -> Architecture | None:
    """None for a file of weights that is not a run's."""
    record = read_record(file)[0]
    return _architecture(record, file) if b'"num_classes"' in record else None


def _architecture(record: bytes, file: Path) -> Architecture:
    return from_versioned_json(record, Architecture, FORMAT_VERSION, file, _of_version_1)


def _of_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"inputs": preprocessing_of_version_1(fields["inputs"]), "format_version": FORMAT_VERSION}


@torch.no_grad()
def move_average(average: nn.Module, model: nn.Module, decay: float) -> None:
    pair = (average, model)
    old, new = ([t for t in (*m.parameters(), *m.buffers()) if t.is_floating_point()] for m in pair)
    torch._foreach_lerp_(old, new, 1 - decay)
