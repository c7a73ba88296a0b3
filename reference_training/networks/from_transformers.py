"""transformers' vision models. The library gets a configuration and tensors, and opens no file itself."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from multiceleba._util.errors import UserError
from reference_training.networks import hub
from reference_training.networks.factories import Request
from reference_training.networks.pooling import Pooled, with_width
from reference_training.networks.tensor_files import read_tensors

# These hold private paths, name code or files to load, or describe what is not kept.
_LEFT_OUT = re.compile(
    "^_|name_or_path|implementation|auto_map|quantization|kernel_config|transformers_|dtype|id2label|label2id"
)


def vision_model(name: str, request: Request) -> tuple[nn.Module, int]:
    source = name.partition(":")[2]
    fields = request.blueprint or hub.read_json(source, "config.json")
    with _library(name) as transformers:
        config = _vision_config(transformers, _harmless(fields, name), source)
        blueprint = _harmless(json.loads(config.to_json_string(use_diff=False)), name)
        kind = transformers.MODEL_MAPPING[type(config)]
        kind = kind[0] if isinstance(kind, tuple) else kind
        network = _pretrained(kind, config, source) if request.pretrained else kind(config)
    # A ViT's dense pooler is missing from a classifier's weights, and untrained in most others.
    if hasattr(getattr(network, "pooler", None), "dense"):
        network.pooler = _ClassToken()
    normalisation = {} if request.blueprint else hub.normalisation(source)
    return with_width(Pooled(network, normalisation, blueprint), name, request.size)


class _ClassToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


@contextmanager
def _library(name: str) -> Iterator[Any]:
    """transformers, without its report of the heads' weights that go unused, and with its errors as ours."""
    try:
        import transformers
    except ImportError:
        raise UserError(f"{name} needs transformers. Run `pip install transformers`.") from None
    logs: Any = transformers.utils.logging
    level, has_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    except UserError:
        raise
    except Exception as error:  # Each model checks its configuration in its own way.
        raise UserError(f"Cannot load {name}: {error!r}. Make it in a function: FILE.py:FUNCTION.") from error
    finally:
        logs.set_verbosity(level)
        if has_bars:
            logs.enable_progress_bar()


def _harmless(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """A configuration comes from outside, and some can make the library fetch another model or a kernel."""
    if "timm" in str(fields.get("model_type")) or any(fields[key] for key in fields if "backbone" in key):
        raise UserError(f"{name} wraps another model. Name that one, a timm model as hf-hub:NAME.")
    return {
        key: _harmless(value, name) if isinstance(value, dict) else value
        for key, value in fields.items()
        if not _LEFT_OUT.search(key)
    }


def _vision_config(transformers: Any, fields: dict[str, Any], source: str) -> Any:
    if str(fields.get("model_type")) not in transformers.CONFIG_MAPPING:
        raise UserError(
            f"{source} has no config.json of a model that this transformers knows, and a model's own code is "
            "never run. Name a timm model as hf-hub:NAME. Make any other in a function: FILE.py:FUNCTION."
        )
    whole = transformers.AutoConfig.for_model(**fields)
    config = getattr(whole, "vision_config", whole)
    if hasattr(config, "mask_ratio"):  # A masked autoencoder would go on hiding most of each image.
        config.mask_ratio = 0.0
    return config


def _pretrained(kind: Any, config: Any, source: str) -> nn.Module:
    files = ["model.safetensors"]
    if not hub.find_file(source, files[0]):
        shards = hub.read_json(source, "model.safetensors.index.json").get("weight_map", {})
        files = sorted(set(shards.values())) or files
    tensors = {k: v for file in files for k, v in read_tensors(hub.weights_file(source, file))[0].items()}
    network, report = kind.from_pretrained(
        None, config=config, state_dict=tensors, dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(
        key for key in report["missing_keys"] if not re.search(r"pooler\.dense|mask_token", key)
    ):
        raise UserError(
            f"The weights of {source} lack {missing[0]}, which would stay random. Use another model."
        )
    return network
