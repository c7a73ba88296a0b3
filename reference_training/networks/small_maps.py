"""A faster way to compute a ResNet's last convolutions on a CPU, with the same weights and result."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SMALL_SIDE = 4  # of the output


class SmallMapConvolution(nn.Conv2d):
    """3x3 with a padding of 1, computed on a small map as three matrix products.

    In bfloat16, torch's own kernels take up to twice as long there, most of all for the weights' gradient.
    """

    def forward(self, planes: Tensor) -> Tensor:
        stride = self.stride[0]
        if planes.is_cpu and planes.dtype == torch.bfloat16 and planes.shape[-1] <= _SMALL_SIDE * stride:
            return convolution_by_lines(planes, self.weight.to(planes.dtype), self.bias, stride)
        return super().forward(planes)


def speed_up_small_maps(resnet: nn.Module) -> None:
    for layer in resnet.modules():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            layer.__class__ = SmallMapConvolution


def convolution_by_lines(planes: Tensor, kernel: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A product for each line of the kernel, which skips the padding above and below the map."""
    padded, width = F.pad(planes.permute(2, 0, 3, 1), (0, 0, 1, 1)), planes.shape[3]
    lines = torch.cat([padded[:, :, left : left + width : stride] for left in range(3)], dim=3)
    # A product with strided lines would be many times slower.
    above, level, below = (
        part.contiguous() for part in (lines[stride - 1 : -1 : stride], lines[::stride], lines[1::stride])
    )
    top, middle, bottom = kernel.permute(0, 2, 3, 1).flatten(2).unbind(1)
    output = F.linear(level, middle, bias)
    output[1:] += F.linear(above, top)
    output[: len(below)] += F.linear(below, bottom)
    return output.permute(1, 3, 0, 2).contiguous(memory_format=torch.channels_last)
