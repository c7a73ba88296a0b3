"""Resizing and normalising by the batch."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from multiceleba.benchmark.record import Preprocessing
from multiceleba.loading.recycler import Recycler
from multiceleba.loading.squares import zoomed_in
from multiceleba.loading.threads import in_threads

_CPU_CHUNK = 2 * 224**2  # pixels whose passes fit the processor's cache


class Normalisation:
    """Between normalised images and values from 0 to 1."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device | None = None):
        self._mean, self._std = torch.tensor([mean, std], dtype=torch.float32, device=device).view(2, 3, 1, 1)

    def apply(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self._mean) / self._std

    def undo(self, images: torch.Tensor) -> torch.Tensor:
        return images * self._std + self._mean

    def affine_from(self, other: Normalisation, white: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
        """The factor and the offset to this one from the other's images times `white`."""
        return other._std / (white * self._std), self.apply(other._mean)


class PixelsToImages:
    """From uint8 (images, side, side, 3) to normalised float32 (images, 3, size, size)."""

    def __init__(
        self, preprocessing: Preprocessing, size: int, device: torch.device, channels_last: bool
    ) -> None:
        normalisation = Normalisation(preprocessing.mean, preprocessing.std)
        self._size = size
        self._memory = Recycler(np.float32)
        self._format = torch.channels_last if channels_last else torch.contiguous_format
        # Broadcasting over three interleaved channels is not vectorised, so they are spelt out for an image.
        shape = (1, 3, size, size) if channels_last else (1, 3, 1, 1)
        self._scale, self._shift = (
            factor.expand(shape).contiguous(memory_format=self._format).to(device)
            for factor in normalisation.affine_from(Normalisation((0, 0, 0), (1, 1, 1)), white=255)
        )

    def __call__(self, pixels: torch.Tensor, into: torch.Tensor | None = None) -> torch.Tensor:
        size = self._size
        pixels = zoomed_in(pixels, size).permute(0, 3, 1, 2)
        if pixels.device.type != "cpu":
            images = torch.addcmul(self._shift, enlarged(pixels.float(), size), self._scale)
            return images.contiguous(memory_format=self._format)
        if self._format == torch.channels_last:  # Nothing is rearranged, so torch is quickest.
            images = enlarged(pixels, size).to(torch.float32, memory_format=self._format, copy=True)
            return torch.addcmul(self._shift, images, self._scale, out=images)
        images = torch.from_numpy(self._memory.borrow(len(pixels), 3, size, size)) if into is None else into
        step = max(1, _CPU_CHUNK // size**2)
        results, scale, shift = images.numpy(), self._scale.numpy(), self._shift.numpy()

        # With NumPy, since torch would start threads of its own in each of ours.
        def fill(start: int) -> None:
            part = results[start : start + step]
            part[:] = enlarged(pixels[start : start + step], size).numpy()
            part *= scale
            part += shift

        in_threads(fill, range(0, len(pixels), step))
        return images


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """For uint8 (height, width, 3). It is Pillow's bilinear filter to within a grey level, and faster."""
    image = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    return (
        F.interpolate(image, (height, width), mode="bilinear", antialias=True)[0].numpy().transpose(1, 2, 0)
    )


def enlarged(pixels: torch.Tensor, size: int) -> torch.Tensor:
    """For (images, 3, side, side). When images grow, Pillow's bilinear filter is the plain one too."""
    return pixels if pixels.shape[-1] == size else F.interpolate(pixels, size, mode="bilinear")
