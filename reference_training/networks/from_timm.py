"""timm's models: by their names, or from the Hub."""

import re
from typing import Any

import timm
from torch import nn

from multiceleba._util.errors import UserError
from reference_training.networks import hub
from reference_training.networks.factories import Request
from reference_training.networks.pooling import Pooled, with_width
from reference_training.networks.small_maps import speed_up_small_maps
from reference_training.networks.stem import FoldedStem

# torchvision's IMAGENET1K_V1 weights, which the paper starts from.
_PAPER_WEIGHTS = {
    "resnet18": "timm/resnet18.tv_in1k@bbd144b3e5565108aad885f145491d11bc6ce807",
    "resnet50": "timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
_DESCRIBING = ("input_size", "fixed_input_size", "mean", "std", "first_conv", "classifier")


def papers_resnet(name: str, request: Request) -> tuple[nn.Module, int]:
    """Without weights, it starts as torchvision's does."""
    pinned = {"hf_hub_id": _PAPER_WEIGHTS[name]}
    network = _create(f"{name}.tv_in1k", request, pretrained_cfg_overlay=pinned, zero_init_last=False)
    network.conv1 = FoldedStem.replacing(network.conv1)
    # Either order gives the same, and after pooling there is a quarter as much to rectify.
    network.act1, network.maxpool = nn.Identity(), nn.Sequential(network.maxpool, network.act1)
    speed_up_small_maps(network)
    return network, network.num_features


def by_name(name: str, request: Request) -> tuple[nn.Module, int]:
    if not timm.is_model(name):
        raise UserError(
            f"Unknown model {name!r}. Use resnet18, resnet50, mlp, one of timm.list_models(), hf-hub:NAME, "
            "transformers:NAME or FILE.py:FUNCTION."
        )
    try:
        known = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"{error} timm.list_pretrained() has the names of weights.") from None
    options: dict[str, Any] = {"img_size": request.size} if known and known.fixed_input_size else {}
    if request.pretrained:
        if not (known and known.hf_hub_id):
            raise UserError(f"The Hub has no weights for {name}. Pass --weights FILE or --no-pretrained.")
        options |= _weights_from(known.hf_hub_id, known.hf_hub_filename)
    return with_width(_create(name, request, **options), name, request.size)


def from_hub(name: str, request: Request) -> tuple[nn.Module, int]:
    source = name.partition(":")[2]
    config = request.blueprint or hub.read_json(source, "config.json")
    architecture, arguments = str(config.get("architecture")), dict(config.get("model_args") or {})
    if not re.fullmatch(r"[\w.]+", architecture) or not timm.is_model(architecture):
        raise UserError(
            f"{source} is no model that this timm knows. Try transformers:{source}, or upgrade timm."
        )
    if risky := [key for key in arguments if re.search("pretrained|checkpoint|path$|file|_dir", key)]:
        raise UserError(
            f"The configuration of {source} sets {risky[0]}, which could load any file. Use another."
        )
    theirs = config.get("pretrained_cfg", config)
    described = {key: theirs[key] for key in _DESCRIBING if key in theirs}
    options = arguments | {"pretrained_cfg": described}
    if described.get("fixed_input_size"):
        options["img_size"] = request.size
    if request.pretrained:
        options |= _weights_from(source, theirs.get("hf_hub_filename"))
    blueprint = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": described}
    return with_width(
        Pooled(_create(architecture, request, **options), described, blueprint), name, request.size
    )


def _weights_from(source: str, file: str | None) -> dict[str, Any]:
    """Left to find them itself, timm would fall back on a pickle."""
    stem = (file or "model").rsplit(".", 1)[0].replace("pytorch_model", "model")
    path = hub.weights_file(source, f"{stem}.safetensors")
    return {"pretrained_cfg_overlay": {"file": str(path), "custom_load": False}}


def _create(name: str, request: Request, /, **options: Any) -> Any:
    try:
        return timm.create_model(name, pretrained=request.pretrained, **options | {"num_classes": 0})
    except Exception as error:  # The Hub's HTTP client raises its own kinds.
        raise UserError(
            f"Cannot load {name}: {error}\nWithout a network, pass --weights FILE or --no-pretrained."
        ) from error
