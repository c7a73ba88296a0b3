"""Small training loops, as a user would write them. Run as a module, it is one of two processes."""

import gc
import sys
from datetime import timedelta
from itertools import product

import safetensors.torch
import torch
from torch import distributed, nn

from reference_training import GroupDROLoss, LogitAdjustedLoss, MOOWeighting
from tests.gloo_threads import assert_gloo_has_ended

LOSSES = {
    "moo": lambda: MOOWeighting(4, lr=0.3, period=2),
    "groupdro": lambda: GroupDROLoss([50, 20, 10, 5], lr=0.3, adjustment=1),
    "logit-adjustment": lambda: LogitAdjustedLoss([[9, 1, 1], [1, 9, 1], [0, 2, 9], [3, 3, 1]]),
}


class WithoutForwardMode(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient


class Custom(nn.Module):
    def forward(self, inputs):
        return WithoutForwardMode.apply(inputs)


def network(middle=None):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), middle or nn.Identity(), nn.Linear(8, 3))


def batches(steps=8, size=21):
    """So small and uneven that a part of a batch lacks cells, and often a whole group."""
    generator = torch.Generator().manual_seed(1)
    for _ in range(steps):
        groups = torch.multinomial(torch.tensor([8.0, 4, 2, 1]), size, True, generator=generator)
        targets = torch.randint(3, (size,), generator=generator)
        yield torch.randn(size, 5, generator=generator) + targets[:, None], targets, groups


def loss_of(criterion, model, images, *labels):
    if isinstance(criterion, MOOWeighting):
        return criterion(model, images, *labels)
    return criterion(model(images), *labels)


def whole(criterion, model, *batch):
    loss_of(criterion, model, *batch).backward()


def in_micro_batches(criterion, model, *batch):
    for loss in criterion.micro_batches(model, *batch, size=5):
        loss.backward()


def by_backward(criterion, model, *batch):
    criterion.backward(model, *batch)


def averaging_afterwards(criterion, model, *batch):
    """As the trainer does, which does not wrap its model."""
    criterion.backward(model.module, *batch)
    for parameter in model.parameters():
        distributed.all_reduce(parameter.grad.div_(2))


def trained(criterion, model, backward=whole, data=None):
    """The parameters and the loss's state at the end."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in data or batches():
        optimizer.zero_grad()
        backward(criterion, model, *batch)
        optimizer.step()
    return {
        "parameters": nn.utils.parameters_to_vector(model.parameters()).detach(),
        **criterion.state_dict(),
    }


ON_TWO_PROCESSES = [
    *product(LOSSES, (whole, in_micro_batches), [False]),
    *product(["moo"], (by_backward, averaging_afterwards), [False]),
    ("moo", whole, True),
]
"""The loss, the loop, and whether the second process alone lacks forward mode."""


def main(rank):
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore("meeting", 2),
        rank=rank,
        world_size=2,
        timeout=timedelta(minutes=1),
    )
    own = [[tensor[rank::2] for tensor in batch] for batch in batches()]  # 11 images, and 10
    for case, (name, backward, falls_back) in enumerate(ON_TWO_PROCESSES):
        criterion = LOSSES[name]()
        model = nn.parallel.DistributedDataParallel(network(Custom() if falls_back and rank else None))
        safetensors.torch.save_file(trained(criterion, model, backward, own), f"{case}-{rank}.safetensors")
        assert name != "moo" or criterion._slopes.forward_mode != falls_back
        if rank == 0:  # Validation on one process must not wait for the other.
            loss_of(criterion.eval(), model.module, *own[0])
    del model
    gc.collect()  # The model holds the group, and is part of a cycle.
    distributed.destroy_process_group()
    assert_gloo_has_ended()


if __name__ == "__main__":
    main(int(sys.argv[1]))
