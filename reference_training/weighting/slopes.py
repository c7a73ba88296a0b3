"""The gradient of the groups' weighted loss, and its inner product with each group's own gradient."""

import logging
from functools import partial

import torch
from torch import Tensor

from multiceleba.loading import ranks
from reference_training.weighting.calls import Aside, Part, Tensors, rewound
from reference_training.weighting.losses import GroupMeans, averaged
from reference_training.weighting.tangent import OutputTangent

log = logging.getLogger("multiceleba")

_SCALE = 256  # Keeps small gradients from vanishing in float16. As a power of two, it rounds nothing.


def whole_gradient(parameters: Tensors) -> Tensors:
    """Their `grad`, averaged over the processes. It does no harm if that has been done already."""
    if ranks.world_size() == 1:
        return {name: p.grad for name, p in parameters.items() if p.grad is not None}
    own = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters.values()]
    parts = averaged(torch.cat(own)).split([len(part) for part in own])
    return {name: part.view(p.shape).to(p) for (name, p), part in zip(parameters.items(), parts, strict=True)}


def losses_and_gradient(
    model: Aside, parts: list[Part], means: GroupMeans, weights: Tensor
) -> tuple[Tensor, Tensors]:
    """In a pass of its own, which nothing that a loop does to its gradients can reach."""
    leaves = _leaves(model)

    def backward(rows: slice, logits: Tensor) -> Tensor:
        losses = means.losses(logits, rows)
        (_SCALE * weights * losses).sum().backward()
        return losses.detach()

    with rewound(weights.device):
        losses = [model.with_tensors(leaves, inputs, partial(backward, rows)) for inputs, rows in parts]
    gradient = {name: part / _SCALE for name, part in whole_gradient(leaves).items()}
    return averaged(torch.stack(losses).sum(dim=0)), gradient


class Slopes:
    """By one forward-mode pass or, if the model does not allow that, by a backward pass for each group."""

    not_saved = ("forward_mode",)

    def __init__(self, compile: bool = False) -> None:
        self._tangent = OutputTangent(compile)
        self.forward_mode: bool | None = None
        """The first call decides, for all processes."""

    def along(self, direction: Tensors, model: Aside, parts: list[Part], means: GroupMeans) -> Tensor:
        """The inner product of each group's gradient with `direction`, over all processes."""
        device, slopes = means.present.device, None
        if self.forward_mode is not False:
            try:
                with rewound(device):
                    slopes = [means.slopes(*self._tangent(model, direction, x), rows) for x, rows in parts]
            except RuntimeError as error:
                if self.forward_mode or isinstance(error, torch.cuda.OutOfMemoryError):
                    raise
                log.info("MOO takes a backward pass for each group, since forward mode failed: %s", error)
        if self.forward_mode is None:
            self.forward_mode = not ranks.summed(torch.tensor(int(slopes is None), device=device))
        if slopes is None or not self.forward_mode:
            with rewound(device):
                slopes = [_by_backward_passes(direction, model, part, means) for part in parts]
        return averaged(torch.stack(slopes).sum(dim=0))


@torch.enable_grad()
def _by_backward_passes(direction: Tensors, model: Aside, part: Part, means: GroupMeans) -> Tensor:
    leaves = _leaves(model)

    def slope(loss: Tensor) -> Tensor:
        (_SCALE * loss).backward(retain_graph=True)  # Reentrant checkpointing refuses `autograd.grad`.
        product = torch.zeros_like(loss)
        for name, leaf in leaves.items():
            if leaf.grad is not None and name in direction:
                product += (leaf.grad * direction[name]).sum()
            leaf.grad = None
        return product / _SCALE

    def slopes(logits: Tensor) -> Tensor:
        return torch.stack([slope(loss) for loss in means.losses(logits, part.rows)])

    return model.with_tensors(leaves, part.inputs, slopes)


def _leaves(model: Aside) -> Tensors:
    return {name: tensor.requires_grad_() for name, tensor in model.detached().items()}
