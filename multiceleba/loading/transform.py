"""A user's transform, applied to each image with a seed of its own, before the batch is normalised."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from multiceleba._util.errors import UserError
from multiceleba._util.user_files import load_function, names_function
from multiceleba.benchmark.record import Preprocessing
from multiceleba.loading.pipelines import Transform, named, own_steps
from multiceleba.loading.preprocess import Normalisation, enlarged
from multiceleba.loading.randomness import random_state_kept, seed_host
from multiceleba.loading.squares import zoomed_in

_TRIALS = 64  # A step that needs a tensor, such as RandomErasing, may act on only a few images.
_OVERSHOOT = 0.5  # Noise and bicubic filters go a little beyond 0 and 1. Normalising goes much further.


def find_transform(augment: str | Transform) -> Transform:
    """From a name, `file.py:function`, or a callable. A function that needs no argument makes it."""
    if isinstance(augment, str):
        augment = load_function(augment) if names_function(augment) else named(augment)
    if inspect.isfunction(augment) and not _takes_image(augment):
        augment = augment()
    if not callable(augment) or isinstance(augment, type):
        raise UserError(
            f"The augmentation is {augment!r}. Give a name, or what takes an image and returns one, "
            "such as `RandAugment()` or `Compose([...])`."
        )
    return augment


def _takes_image(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)


class ImageTransform:
    """Trials on a test card find the form of image that the transform takes, and check what it returns."""

    def __init__(self, transform: Transform, rule: Preprocessing, size: int) -> None:
        self.shape = size, size, 3
        self._steps, is_normalised = own_steps(transform, rule)
        self._normalisation = Normalisation(rule.mean, rule.std) if is_normalised else None
        with random_state_kept():
            self._form, results = self._trials()
        self.dtype = np.result_type(*{result.dtype for result in results})
        """uint8, or float32 on the same scale, so that nothing is rounded or clamped."""
        low, high = np.quantile(np.concatenate(results), [0.02, 0.98]) / 255
        if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
            raise UserError(
                f"The augmentation returns values from {low:.3g} to {high:.3g}, and floats must run from "
                "0 to 1. If it normalises, leave that out: every batch is normalised afterwards."
            )

    def __call__(self, squares: np.ndarray, seeds: np.ndarray, images: np.ndarray) -> None:
        size = self.shape[0]
        batch = enlarged(zoomed_in(torch.from_numpy(squares), size).permute(0, 3, 1, 2), size)
        with random_state_kept():
            for pixels, seed, image in zip(batch.permute(0, 2, 3, 1).numpy(), seeds, images, strict=True):
                try:
                    output = self._apply(self._form(pixels), int(seed))
                except Exception as error:
                    raise _failure(error) from error
                result = self._pixels(output)
                if not np.can_cast(result.dtype, image.dtype):
                    raise UserError(
                        "The augmentation returns floats only now and then. Make it always do so."
                    )
                image[:] = result

    def _trials(self) -> tuple[Callable[[np.ndarray], Any], list[np.ndarray]]:
        """The first form that raises no error and gets white back as white, and a sample of each result."""
        card, errors, misread = _test_card(self.shape[0]), [], None
        for form in (Image.fromarray, _as_floats, _as_bytes):
            try:
                outputs = [self._apply(form(card), seed) for seed in range(_TRIALS)]
            except Exception as error:
                errors.append(error)
                continue
            results = [self._pixels(output)[::7].ravel() for output in outputs]
            if form is not _as_floats or not _is_meant_for_bytes(results):
                return form, results
            misread = form, results
        if misread:
            return misread
        raise _failure(*errors[:2]) from errors[0]

    def _apply(self, image: Any, seed: int) -> Any:
        seed_host(seed)
        for step in self._steps:
            image = step(image)
        return image

    def _pixels(self, output: Any) -> np.ndarray:
        """Shaped (size, size, channels), where white is 255."""
        if isinstance(output, Image.Image) and output.mode in ("RGB", "L"):
            output = np.atleast_3d(np.asarray(output))
        elif isinstance(output, torch.Tensor) and output.ndim == 3:
            output = output if self._normalisation is None else self._normalisation.undo(output)
            output = (
                (output.float() if output.is_floating_point() else output).permute(1, 2, 0).numpy(force=True)
            )
        if not (
            isinstance(output, np.ndarray)
            and output.shape[2:] in ((1,), (3,))
            and (output.dtype == np.uint8 or output.dtype.kind == "f")
        ):
            details = (str(getattr(output, name)) for name in ("dtype", "shape") if hasattr(output, name))
            raise UserError(
                f"The augmentation returns {' '.join([type(output).__name__, *details])}. It must return one "
                "RGB image: a PIL image, or a tensor shaped (3, height, width) of uint8 or floats."
            )
        if output.shape[:2] != self.shape[:2]:
            raise UserError(
                f"The augmentation returns images of {output.shape[1]} x {output.shape[0]} pixels, and "
                f"batches have {self.shape[0]}. Make the two agree: set the loader's `size` or the trainer's "
                "--resolution, or end with a Resize."
            )
        return output if output.dtype == np.uint8 else 255 * output.astype(np.float32, copy=False)


def _is_meant_for_bytes(results: list[np.ndarray]) -> bool:
    """Given floats, such code returns bytes that are nearly black, or fills in values like 128."""
    values = np.concatenate(results)
    return bool(np.median(values) < 16 if values.dtype == np.uint8 else values.max() > 16 * 255)


def _as_bytes(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy())


def _as_floats(pixels: np.ndarray) -> torch.Tensor:
    return _as_bytes(pixels) / 255


def _test_card(size: int) -> np.ndarray:
    """Black, white and two colours, in stripes so fine that every crop has them all."""
    colours = np.array([[0, 0, 0], [255, 255, 255], [200, 120, 60], [40, 90, 170]], np.uint8)
    return np.tile(colours[np.arange(size) * 16 // size % 4], (size, 1, 1))


def _failure(*errors: Exception) -> UserError:
    causes = dict.fromkeys(f"{type(error).__name__}: {error}" for error in errors)
    return UserError("The augmentation failed on an image. " + "\nAnd on it as a tensor: ".join(causes))
