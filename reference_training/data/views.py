"""Further views of a batch that is normalised already, for the methods that compare them."""

import math

import torch
from torch import Tensor

from multiceleba.loading.augment import random_crops
from multiceleba.loading.preprocess import Normalisation

_JITTER, _HUE_TURN = 0.4, 0.1  # as in SimCLR and BYOL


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


class Views(Normalisation):
    def two_views(self, images: Tensor, least_area: float, degrees: float, grey_chance: float) -> Tensor:
        """All first views, then all second ones, for contrastive and self-supervised losses."""
        crops = random_crops(self.undo(images).repeat(2, 1, 1, 1), images.shape[-1], least_area, degrees)
        return self.apply(jitter_colours(crops, grey_chance))
