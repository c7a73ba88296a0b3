"""Starting a backbone from a file of weights."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from multiceleba._util.errors import UserError, counted
from reference_training.networks.pooling import Pooled
from reference_training.networks.tensor_files import read_tensors

_PREFIXES = ("", "backbone.", "backbone.network.")


def load_weights(backbone: nn.Module, path: Path, name: str) -> None:
    """From the file of such a network, with or without its head, or from a run's."""
    network = backbone.network if isinstance(backbone, Pooled) else backbone
    stored = read_tensors(path)[0]
    readings = ({k.removeprefix(p): v for k, v in stored.items() if k.startswith(p)} for p in _PREFIXES)
    tensors = max(readings, key=lambda reading: len(reading.keys() & network.state_dict().keys()))
    if _misfits(tensors, network):
        tensors = _resampled(tensors, network)
    if wrong := _misfits(tensors, network):
        raise UserError(
            f"{path} does not fit {name}: it lacks {counted(len(wrong), 'tensor')} of the right shape, "
            f"such as {wrong[0]}."
        )
    network.load_state_dict(tensors, strict=False)


def _misfits(tensors: dict[str, Tensor], network: nn.Module) -> list[str]:
    needed = {name: value.shape for name, value in network.state_dict().items() if "num_batches" not in name}
    return [name for name in needed if getattr(tensors.get(name), "shape", None) != needed[name]]


def _resampled(tensors: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Each of timm's families has a function that fits learnt positions to another size of image."""
    family: Any = sys.modules.get(type(network).__module__)
    with suppress(Exception):  # No such family, or another network's file. The caller says what is lacking.
        fitted = family.checkpoint_filter_fn(dict(tensors), network)
        # It would stretch another size of patch too, and that is a different network.
        return tensors | {name: value for name, value in fitted.items() if "patch_embed" not in name}
    return tensors
