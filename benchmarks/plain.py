"""The baselines: loading and MOO training written plainly, the way the paper's authors train."""

import os
import sys
from itertools import count

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler
from torchvision import transforms

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class ImageFiles(Dataset):
    """Pillow and torchvision's transforms, an image at a time, from unpacked files."""

    def __init__(self, split, folder):
        self.paths = [folder / image_id for image_id in split.ids]
        self.cells = split.cells
        self.transform = transforms.Compose(
            [
                transforms.CenterCrop(178),
                transforms.Resize(224),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )
        for row, path in enumerate(self.paths):
            path.write_bytes(split.images.encoded(row))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.cells[row]


def plain_loader(dataset, batch_size, **options):
    start = "fork" if sys.platform == "linux" else None  # Its quickest way to start workers.
    return DataLoader(
        dataset,
        batch_size,
        num_workers=CORES,
        persistent_workers=True,
        multiprocessing_context=start,
        **options,
    )


def plain_moo_steps(split, folder, batch_size, device):
    """Float32 ResNet-18, with a backward pass for each group on every tenth step. Yields after each step."""
    torch.backends.cudnn.benchmark = True
    weights = 1 / np.bincount(split.cells)[split.cells]
    sampler = WeightedRandomSampler(weights, 1000 * batch_size)
    loader = plain_loader(ImageFiles(split, folder), batch_size, sampler=sampler, pin_memory=device == "cuda")
    model = torchvision.models.resnet18(num_classes=2).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=2e-4, momentum=0.9, weight_decay=1)
    groups = len(split.grouping.group_names)
    alpha, multiplier = torch.zeros(groups, device=device, requires_grad=True), 0.0

    for step, (images, cells) in zip(count(), loader):
        images, cells = images.to(device, non_blocking=True), cells.to(device, non_blocking=True)
        per_image = F.cross_entropy(model(images), cells % 2, reduction="none")
        members = F.one_hot(cells, 2 * groups).float()
        losses = (per_image @ members / members.sum(0).clamp(min=1)).view(groups, 2).sum(1)
        loss = alpha.detach().softmax(0) @ losses
        if step % 10 == 0:
            gradients = [torch.autograd.grad(part, model.parameters(), retain_graph=True) for part in losses]
            gradients = torch.stack([torch.cat([g.flatten() for g in gradient]) for gradient in gradients])
            length = (alpha.softmax(0) @ gradients).square().sum()
            (slope,) = torch.autograd.grad(alpha.softmax(0) @ losses.detach() + multiplier * length, alpha)
            alpha.data -= 0.01 * slope
            multiplier += 0.01 * length.detach()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield
