"""The same torchvision augmentation through the fast loader, and in a plain DataLoader with workers.

python -m benchmarks.augment_speed FOLDER_OF_CELEBA
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import tyro
from torchvision import transforms

from benchmarks.data_speed import python, seconds
from benchmarks.plain import CORES, ImageFiles, plain_loader
from multiceleba import MultiCelebA

BATCH_SIZES = (32, 128)
"""The plain loader gets the better one. The fast loader takes the last."""


def augmentations(size):
    return {
        "RandAugment": [transforms.RandAugment()],
        "TrivialAugment": [transforms.TrivialAugmentWide()],
        "colour jitter": [transforms.ColorJitter(0.4, 0.4, 0.4)],
        "colour jitter with hue": [transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "random crop and flip": [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()],
    }


def compare(data, files, rows, size, steps):
    """Images a second: in the plain loader's best epoch, and in the fast loader's first and later ones."""

    def speed(loader):
        return len(rows) / seconds(lambda: sum(len(batch[0]) for batch in loader), repeats=1)

    crop, _, *to_normalised = files.papers_steps
    resizes = isinstance(steps[0], transforms.RandomResizedCrop)  # Then the plain loader need not.
    resize = [] if resizes else [transforms.Resize(size)]
    files.transform = transforms.Compose([crop, *resize, *steps, *to_normalised])
    plain = 0
    for batch_size in BATCH_SIZES:
        theirs = plain_loader(files, batch_size, sampler=rows)
        plain = max(plain, speed(theirs), speed(theirs))
    del theirs
    ours = data.loader(BATCH_SIZES[-1], sampler=rows, size=size, augment=transforms.Compose(steps))
    return plain, speed(ours), statistics.median(speed(ours) for _ in range(3))


def main(source: Path, /, images: int = 2048):
    with tempfile.TemporaryDirectory() as folder:
        python("-m", "multiceleba.build", "--source", source, "--partial", "--root", folder)
        data = MultiCelebA(folder)
        files = ImageFiles(data._split, Path(folder))
        files.papers_steps = files.transform.transforms
        rows = np.random.default_rng(0).permutation(len(data))[:images].tolist()
        print(f"{len(rows):,} images an epoch, {CORES} cores")
        for size in (224, 112):
            for name, steps in augmentations(size).items():
                plain, first, later = compare(data, files, rows, size, steps)
                print(
                    f"{name} at {size}: plain {plain:,.0f}/s; first epoch {first:,.0f}/s, "
                    f"{first / plain:.1f}x; later {later:,.0f}/s, {later / plain:.1f}x",
                    flush=True,
                )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
