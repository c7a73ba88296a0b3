"""A benchmark of MultiCelebA's size from generated images, for timing without real data."""

from itertools import cycle, islice

import numpy as np
from PIL import Image

from multiceleba.benchmark import store
from multiceleba.datasets import building
from multiceleba.datasets.celeba import synthetic
from multiceleba.datasets.request import BuildRequest

NAME = "generated"
FULL_SIZES = (66_952, 19_867, 19_962)


def write_generated(folder, sizes, with_images=True):
    """A copy in CelebA's layout. 500 images repeat, so scores mean nothing. Each is 6 kB, near CelebA's 7."""
    rng = np.random.default_rng(0)
    labels = synthetic.draw_labels(sizes, 0.5, rng)
    # Equal cells, so that subsampling to equal shares keeps the training set whole.
    for bit, column in enumerate(["High_Cheekbones", "Male", "Young"]):
        labels[column] = np.arange(len(labels)) >> bit & 1
    if not with_images:
        return synthetic.write_lists(folder, labels)
    faces = (np.asarray(synthetic.draw_face(row, rng)) for row in labels.head(500).to_dict("records"))
    noisy = ((face + rng.normal(0, 5, face.shape)).clip(0, 255).astype(np.uint8) for face in faces)
    pool = [synthetic.encode(Image.fromarray(pixels)) for pixels in noisy]
    return synthetic.write_copy(folder, labels, islice(cycle(pool), len(labels)))


def build_generated(root, sizes=FULL_SIZES):
    source = write_generated(root / "copy", sizes)
    store.save(building.build(BuildRequest(source=source, name=NAME, guiding="0.5"), root), root)
