"""A network that looks at one part of every image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Window(nn.Module):
    """Enlarges a box to the size of the image. At first, the box is the whole image."""

    box: Tensor
    """Its left and top edge, then its right and bottom edge, as shares of the image's side."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("box", torch.tensor([[0.0, 0.0], [1.0, 1.0]]))

    def forward(self, images: Tensor) -> Tensor:
        start, end = self.box.to(images)
        affine = torch.cat([(end - start).diag(), (start + end - 1)[:, None]], dim=1)
        grid = F.affine_grid(affine[None], [1, *images.shape[1:]], align_corners=False)
        enlarged = F.grid_sample(
            images, grid.expand(len(images), -1, -1, -1), padding_mode="border", align_corners=False
        )
        return torch.empty_like(images).copy_(enlarged)  # In the memory layout that came in.

    def described(self) -> str:
        (left, top), (right, bottom) = self.box.tolist()
        return f"{left:.0%} to {right:.0%} of the width, and {top:.0%} to {bottom:.0%} of the height"
