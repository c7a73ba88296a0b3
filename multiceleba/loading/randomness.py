"""The global random generators that a user's code may draw from: torch's, NumPy's and Python's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_host(seed: int) -> None:
    # Torch and NumPy have one algorithm, so they get different seeds.
    torch.default_generator.manual_seed(seed % 2**32)
    np.random.seed(~seed % 2**32)  # noqa: NPY002
    random.seed(seed)


@contextmanager
def random_state_kept(device: torch.device | None = None) -> Iterator[None]:
    """Afterwards, the host's generators and the device's are as they were."""
    kind = device.type if device else "cpu"
    pythons, numpys = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([] if kind == "cpu" else [device], device_type=kind):
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)  # noqa: NPY002
