"""Networks: building them, and saving and loading their weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import nn

from multiceleba.benchmark.record import Preprocessing
from multiceleba.errors import UserError, counted
from multiceleba.files import PathLike, existing, from_versioned_json, write_atomically
from reference_training.stem import FoldedStem

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
# torchvision's IMAGENET1K_V1 weights, which the paper starts from.
_PAPER_WEIGHTS = {
    "resnet18": "timm/resnet18.tv_in1k@bbd144b3e5565108aad885f145491d11bc6ce807",
    "resnet50": "timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}


@dataclass(frozen=True)
class Architecture:
    model: str
    num_classes: int
    inputs: Preprocessing
    """How its images are prepared, and at what size."""
    format_version: int = FORMAT_VERSION


class Classifier(nn.Module):
    """A backbone and a linear head, from the loader's images to float32 logits."""

    def __init__(self, architecture: Architecture, pretrained: bool = False, bfloat16: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.mixed_precision = bfloat16
        self.backbone, width = _backbone(architecture, pretrained)
        self.head = nn.Linear(width, architecture.num_classes)
        # Some timm models were trained with another normalisation than the benchmark's.
        ours, theirs = architecture.inputs, getattr(self.backbone, "pretrained_cfg", {})
        mean, std = (
            torch.tensor(theirs.get(name, getattr(ours, name))).view(3, 1, 1) for name in ("mean", "std")
        )
        scale, shift = (
            torch.tensor(ours.std).view(3, 1, 1) / std,
            (torch.tensor(ours.mean).view(3, 1, 1) - mean) / std,
        )
        self._renormalises = bool((scale != 1).any() or shift.any())
        self.scale: torch.Tensor
        self.shift: torch.Tensor
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", shift, persistent=False)

    def features(self, images: torch.Tensor) -> torch.Tensor:
        if self._renormalises:
            images = images * self.scale + self.shift
        if not self.mixed_precision:
            return self.backbone(images)
        with torch.autocast(images.device.type, torch.bfloat16):
            return self.backbone(images).float()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images))

    def load_backbone(self, path: Path) -> None:
        """Take the backbone's weights from a timm or torchvision model's file, or from a run's."""
        tensors = {name.removeprefix("backbone."): value for name, value in read_tensors(path)[0].items()}
        needed = {
            name: v.shape for name, v in self.backbone.state_dict().items() if "num_batches" not in name
        }
        if wrong := [
            name for name, shape in needed.items() if name not in tensors or tensors[name].shape != shape
        ]:
            raise UserError(
                f"{path} does not fit {self.architecture.model}: it lacks {counted(len(wrong), 'tensor')} "
                f"of the right shape, such as {wrong[0]}."
            )
        self.backbone.load_state_dict(tensors, strict=False)


def save_model(model: Classifier, path: Path) -> None:
    write_tensors(path, model.state_dict(), model.architecture)


def load_model(path: PathLike, device: str | torch.device = "cpu") -> Classifier:
    """The network that a run chose, in evaluation mode. `path` is the run's folder or its weights file.

    It takes the batches of `MultiCelebA.loader(size=model.architecture.inputs.size)`.
    """
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    tensors, record = read_tensors(file)
    model = Classifier(from_versioned_json(record, Architecture, FORMAT_VERSION, file))
    model.load_state_dict(tensors)
    return model.to(device).eval()


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], record: Any) -> None:
    """Save tensors, with `record` as JSON in the file's metadata."""
    packed = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    write_atomically(
        path, safetensors.torch.save(packed, {"multiceleba": msgspec.json.encode(record).decode()})
    )


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], str]:
    try:
        with safetensors.safe_open(existing(path), framework="pt") as file:
            record = (file.metadata() or {}).get("multiceleba", "{}")
        return safetensors.torch.load_file(path), record
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is not a whole safetensors file ({error}). Pickled weights (.pt, .pth) can run code, so "
            "they are not read: convert one you trust with safetensors.torch.save_file(torch.load(old), new)."
        ) from None


def _backbone(architecture: Architecture, pretrained: bool) -> tuple[nn.Module, int]:
    """The network up to its pooled features, and their number."""
    name, size = architecture.model, architecture.inputs.size
    if name == "mlp":
        layers = [layer for width in (3 * size**2, 100, 100) for layer in (nn.Linear(width, 100), nn.ReLU())]
        return nn.Sequential(nn.Flatten(), *layers), 100

    import timm

    options: dict[str, Any] = {}
    if name in _PAPER_WEIGHTS:  # Without weights, start as torchvision does.
        options = {"pretrained_cfg_overlay": {"hf_hub_id": _PAPER_WEIGHTS[name]}, "zero_init_last": False}
        name = f"{name}.tv_in1k"
    if not timm.is_model(name):
        raise UserError(
            f"Unknown model {name!r}. Use resnet18, resnet50, mlp or a name from timm.list_models()."
        )
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        backbone = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # The Hub's HTTP client raises its own kinds.
        raise UserError(
            f"Cannot load {name}: {error}\nWithout a network, pass --weights FILE or --no-pretrained."
        ) from error
    if architecture.model in _PAPER_WEIGHTS:
        backbone.conv1 = FoldedStem.replacing(backbone.conv1)
    return backbone, getattr(backbone, "head_hidden_size", backbone.num_features)
