"""What is known of torchvision's transforms: those with a name, and the steps that batches do faster."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
lazy from torchvision.transforms import v2

from multiceleba._util.errors import UserError, unknown_name
from multiceleba.benchmark.record import Preprocessing

Transform = Callable[[Any], Any]

_NAMED: dict[str, tuple[str, tuple[float, ...]]] = {
    "randaugment": ("RandAugment", ()),
    "trivialaugment": ("TrivialAugmentWide", ()),
    "colorjitter": ("ColorJitter", (0.4, 0.4, 0.4, 0.1)),
}
_SPELLINGS = {
    "randaug": "randaugment",
    "trivialaugmentwide": "trivialaugment",
    "trivial": "trivialaugment",
    "colourjitter": "colorjitter",
    "jitter": "colorjitter",
}
_CONVERSIONS = ("ToTensor", "PILToTensor", "ToImage", "ToPureTensor")


def standard_name(name: str) -> str:
    """Whatever its case, hyphens and spaces."""
    plain = re.sub(r"[-_ ]", "", name.lower())
    if (standard := _SPELLINGS.get(plain, plain)) not in _NAMED:
        raise unknown_name("augmentation", name, [*_NAMED, "file.py:function"])
    return standard


def named(name: str) -> Transform:
    kind, arguments = _NAMED[standard_name(name)]
    return getattr(v2, kind)(*arguments)


def own_steps(transform: Transform, rule: Preprocessing) -> tuple[list[Transform], bool]:
    """Its steps but the last ones that only convert and normalise, and whether one of them normalises."""
    steps = list(_flattened(transform))
    normalising: list[Any] = [step for step in steps if _kind(step) == "Normalize"]
    if len(normalising) > 1 or not all(_is_the_rules(step, rule) for step in normalising):
        raise UserError(
            "The augmentation has a Normalize that is not the benchmark's, so training and evaluation would "
            "differ. Remove it: every batch is normalised afterwards."
        )
    if normalising and steps[-1] is normalising[0]:
        steps, normalising = steps[:-1], []
    while steps and _only_converts(steps[-1]):
        steps.pop()
    return steps, bool(normalising)


def _flattened(transform: Any) -> Iterator[Transform]:
    if _kind(transform) == "Compose" or type(transform) is torch.nn.Sequential:
        for step in getattr(transform, "transforms", transform):
            yield from _flattened(step)
    else:
        yield transform


def _kind(step: Any) -> str | None:
    """The same for both versions of a torchvision transform. A user's subclass may do anything."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.") else None


def _is_the_rules(step: Any, rule: Preprocessing) -> bool:
    return np.allclose(step.mean, rule.mean) and np.allclose(step.std, rule.std)


def _only_converts(step: Any) -> bool:
    scales = _kind(step) == "ConvertImageDtype" or (_kind(step) == "ToDtype" and step.scale)
    return _kind(step) in _CONVERSIONS or (scales and step.dtype == torch.float32)
