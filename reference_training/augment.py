"""Random changes to a whole batch on its device, each image with its own draw."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from multiceleba.benchmark.record import Preprocessing

_JITTER, _HUE_TURN = 0.4, 0.1  # as in SimCLR and BYOL


def flip_and_shift(pixels: Tensor, flip: bool, shift: int) -> Tensor:
    """For (images, side, side, 3). The edge pixels are repeated."""
    count, side, device = len(pixels), pixels.shape[1], pixels.device
    offsets = torch.randint(-shift, shift + 1, (2, count, 1), device=device)
    ys, xs = (torch.arange(side, device=device) + offsets).clamp(0, side - 1)
    if flip:
        xs = torch.where(torch.rand(count, 1, device=device) < 0.5, side - 1 - xs, xs)
    lines = pixels[torch.arange(count, device=device)[:, None], ys]
    return lines.gather(2, xs[:, None, :, None].expand_as(lines))


def random_crops(images: Tensor, size: int, least_area: float, degrees: float = 0) -> Tensor:
    """Boxes of at least that share of the area, at most 4:3, turned by up to `degrees`, resized to `size`."""
    area, shape, x, y, turn = torch.rand(5, len(images), device=images.device)
    area, ratio = least_area + (1 - least_area) * area, (math.log(4 / 3) * (2 * shape - 1)).exp()
    width, height = (area * ratio).sqrt().clamp(max=1), (area / ratio).sqrt().clamp(max=1)
    angle = math.radians(degrees) * (2 * turn - 1)
    across = [width * angle.cos(), -height * angle.sin(), (1 - width) * (2 * x - 1)]
    down = [width * angle.sin(), height * angle.cos(), (1 - height) * (2 * y - 1)]
    maps = torch.stack([*across, *down], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(maps, [len(images), 3, size, size], align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def jitter_colours(images: Tensor, grey_chance: float) -> Tensor:
    """Brightness, contrast, saturation and hue, for images from 0 to 1."""
    draws = torch.rand(5, len(images), 1, 1, 1, device=images.device)
    brightness, contrast, saturation = 1 + _JITTER * (2 * draws[:3] - 1)
    grey = images.mean(dim=1, keepdim=True)
    # The hue turns about the grey axis.
    angle, colour = 2 * math.pi * _HUE_TURN * (2 * draws[3] - 1), images - grey
    colour = angle.cos() * colour + angle.sin() / math.sqrt(3) * (colour.roll(1, 1) - colour.roll(-1, 1))
    images = grey + saturation * (draws[4] >= grey_chance) * colour
    return (brightness * torch.lerp(grey.mean(dim=(2, 3), keepdim=True), images, contrast)).clamp(0, 1)


class Normalisation:
    """Between a batch's images and values from 0 to 1."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self._mean, self._std = (
            torch.tensor(values, device=device).view(3, 1, 1)
            for values in (preprocessing.mean, preprocessing.std)
        )

    def undo(self, images: Tensor) -> Tensor:
        return images * self._std + self._mean

    def apply(self, images: Tensor) -> Tensor:
        return (images - self._mean) / self._std

    def two_views(self, images: Tensor, least_area: float, degrees: float, grey_chance: float) -> Tensor:
        """All first views, then all second ones, for contrastive and self-supervised losses."""
        crops = random_crops(self.undo(images).repeat(2, 1, 1, 1), images.shape[-1], least_area, degrees)
        return self.apply(jitter_colours(crops, grey_chance))
