"""Random changes to a whole batch on its device, each image with its own draw."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Augmentation:
    """For pixels shaped (images, side, side, 3), before they are normalised."""

    flip: bool = False
    shift: int = 0
    crop_area: float = 1

    def __call__(self, pixels: Tensor, size: int) -> Tensor:
        if self.flip or self.shift:
            pixels = flip_and_shift(pixels, self.flip, self.shift)
        if self.crop_area < 1:
            pixels = random_crops(pixels.permute(0, 3, 1, 2).float(), size, self.crop_area).permute(
                0, 2, 3, 1
            )
        return pixels


def flip_and_shift(pixels: Tensor, flip: bool, shift: int) -> Tensor:
    """For (images, side, side, 3). The edge pixels are repeated."""
    count, side, device = len(pixels), pixels.shape[1], pixels.device
    offsets = torch.randint(-shift, shift + 1, (2, count, 1), device=device)
    ys, xs = (torch.arange(side, device=device) + offsets).clamp(0, side - 1)
    if flip:
        xs = torch.where(torch.rand(count, 1, device=device) < 0.5, side - 1 - xs, xs)
    # By whole lines, since indexing pixels of three bytes is several times slower.
    firsts = side * torch.arange(count, device=device)[:, None]
    lines = pixels.reshape(-1, 3 * side).index_select(0, (firsts + ys).flatten()).view(count, side, -1)
    places = (3 * xs[..., None] + torch.arange(3, device=device)).view(count, 1, -1)
    return lines.gather(2, places.expand_as(lines)).view(pixels.shape)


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
