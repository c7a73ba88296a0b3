"""Where in the image a network finds its evidence, over a whole data set."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.data.split import Batch

_SHARPNESS = 3
"""Every pixel moves the logits a little. This power sinks that floor, and leaves a flat map flat."""
_WIDEST_AREA = 1 / 6


def sensitivity(logits_of: Callable[[Tensor], Tensor], batches: Iterable[Batch]) -> Tensor:
    """Each pixel's share in an image's squared gradient of the true class's lead, summed over images."""
    maps = []
    for batch in batches:
        images = batch.images.detach().requires_grad_()
        logits = logits_of(images)
        lead = logits.gather(1, batch.targets[:, None]).sum() - logits.mean(dim=1).sum()
        # A user's network may let no gradient reach the pixels.
        (gradient,) = torch.autograd.grad(lead, images, materialize_grads=True)
        squares = gradient.square().sum(dim=1)
        maps.append(F.normalize(squares.flatten(1), p=1, eps=1e-30).view_as(squares).sum(dim=0))
    return torch.stack(maps).sum(dim=0)


def box_around(sensitivity: Tensor) -> Tensor:
    """The box with the centre and the spread of the map's peak, as in `Window`. A blank map gives NaN."""
    mass = (sensitivity / sensitivity.max()) ** _SHARPNESS
    edges = []
    for profile in (mass.sum(dim=0), mass.sum(dim=1)):
        shares, pixel = profile / profile.sum(), 1 / len(profile)
        places = (torch.arange(len(profile)).to(profile) + 0.5) * pixel
        centre = shares @ places
        # Mass that is spread evenly over a length has a twelfth of its square as variance.
        half = (12 * shares @ (places - centre) ** 2 + pixel**2).sqrt() / 2
        edges.append(torch.stack([centre - half, centre + half]))
    return torch.stack(edges, dim=1).clamp(0, 1)


def is_narrow(box: Tensor) -> bool:
    """Evidence with a wider box is spread out, and a zoom would cut some of it off."""
    return bool((box[1] - box[0]).prod() <= _WIDEST_AREA)
