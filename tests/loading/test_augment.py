import multiprocessing
import os
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from multiceleba import MultiCelebA, UserError
from multiceleba.loading import ranks
from multiceleba.loading.pipelines import named

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")
MEAN, STD, SIZE = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], 16
normalise = v1.Normalize(MEAN, STD)


@pytest.fixture
def val(toy_root):
    return MultiCelebA(toy_root, "val", benchmark="toy")


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def images_of(loader):
    return torch.cat([images for images, _, _ in loader])


def loader_of(data, augment, rows=range(6), batch_size=4, size=SIZE, **options):
    return data.loader(batch_size, sampler=rows, size=size, augment=augment, **options)


def from_three_generators(image):
    draws = torch.tensor([torch.rand(()), np.random.rand(), random.random()])  # noqa: NPY002
    return draws.view(3, 1, 1).expand(3, SIZE, SIZE)


@pytest.mark.parametrize("size", [SIZE, 224])
def test_doing_nothing_changes_no_bit(val, size):
    plain = images_of(loader_of(val, None, size=size))
    for nothing in (lambda image: image, v1.ToTensor(), v1.Compose([v1.ToTensor(), normalise])):
        assert torch.equal(images_of(loader_of(val, nothing, size=size)), plain)


def erase_a_corner(image):
    image[:, :4, :4] = 0
    return image


FLOATS = v2.ToDtype(torch.float32, scale=True)
# Each with what comes before and after it in a plain pipeline.
PIPELINES = {
    "PIL": ([], v1.RandomSolarize(100, p=1), [v1.ToTensor(), normalise]),
    "grey": ([], v1.Grayscale(), [v1.ToTensor(), lambda x: x.expand(3, -1, -1), normalise]),
    "sizes": ([], v1.Compose([v1.Resize(40), v1.CenterCrop(SIZE), v1.ToTensor()]), [normalise]),
    "v2": ([], v2.Compose([v2.ToImage(), v2.RandomInvert(1), FLOATS, v2.Normalize(MEAN, STD)]), []),
    "after Normalize": ([], v1.Compose([v1.ToTensor(), normalise, erase_a_corner]), []),
    "floats": ([v1.ToTensor()], lambda x: x * 1.2 - 0.1, [normalise]),
    "in place": ([v1.ToTensor()], erase_a_corner, [normalise]),
    "bytes": ([v1.PILToTensor()], lambda x: x & 0xF0, [FLOATS, normalise]),
    "NumPy": ([], lambda x: np.array(x)[::-1].copy(), [v1.ToTensor(), normalise]),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_gives_what_it_does_in_plain_torchvision(val, name):
    before, augment, after = PIPELINES[name]
    square = [v1.CenterCrop(178), v1.PILToTensor(), v2.Resize(SIZE), v1.ToPILImage()]
    plain = v1.Compose([*square, *before, augment, *after])
    wanted, loader = torch.stack([plain(val[row][0]) for row in range(6)]), loader_of(val, augment)
    for _ in ("decoding", "cached"):
        torch.testing.assert_close(images_of(loader), wanted, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("augment", "cause"),
    [
        (v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.5)]), "Normalize that is not the benchmark's"),
        (lambda image: normalise(v1.ToTensor()(image)), "If it normalises"),
        (lambda image: 2 * image - 1, "values from -1 to 1"),
        (v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)]), "values from 0 to 255"),
        (v1.RandomResizedCrop(24), "24 x 24 pixels, and batches have 16"),
        (lambda image: (image, image), "returns tuple"),
        (lambda image: None, "returns NoneType"),
        (lambda image: 1 / 0, "ZeroDivisionError"),
        (v1.RandAugment, "such as `RandAugment"),
        ([v1.RandAugment()], "Compose"),
        ("randagment", "Did you mean randaugment"),
        ("none.py:flip", "none.py"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_batch(val, augment, cause):
    with pytest.raises(UserError, match=cause):
        loader_of(val, augment)


def test_code_that_is_written_for_bytes_gets_bytes(val):
    def brighter(image):
        return (image.float() + 10).clamp(0, 255).to(torch.uint8)

    def marked(image):
        return image.index_fill(1, torch.tensor([0]), 128) if torch.rand(()) < 0.2 else image

    for step in (brighter, marked):
        wanted = images_of(loader_of(val, v2.Compose([v2.PILToTensor(), step])))
        assert torch.equal(images_of(loader_of(val, step)), wanted)


def test_names_and_files(val):
    assert type(named("Trivial-Augment")) is v2.TrivialAugmentWide
    assert named("colour jitter").hue == named("color_jitter").hue == (-0.1, 0.1)
    Path("mine.py").write_text(
        "from torchvision.transforms.v2 import RandAugment\n"
        "ready = RandAugment()\ndef make(strength=9): return ready\ndef apply(image): return ready(image)\n"
    )
    wanted = images_of(loader_of(val, v2.RandAugment()))
    assert not torch.equal(wanted, images_of(loader_of(val, None)))
    for name in ("RandAugment", "mine.py:ready", "mine.py:make", "mine.py:apply"):
        assert torch.equal(images_of(loader_of(val, name)), wanted)


def test_every_draw_is_its_own_and_the_global_state_is_left_alone(val):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = states()
    loaders = [loader_of(val, from_three_generators, [0] * 20, seed=seed) for seed in (0, 1)]
    passes = [images_of(loader) for loader in loaders for _ in range(2)]
    draws = torch.cat(passes)[:, :, 0, 0] * torch.tensor(STD) + torch.tensor(MEAN)
    assert len(draws.unique()) == 4 * 20 * 3
    assert np.abs(np.corrcoef(draws.T) - np.eye(3)).max() < 0.35
    assert states() == before
    loaders[0].set_epoch(1)
    assert torch.equal(images_of(loaders[0]), passes[1])


def test_the_ranks_together_and_a_resumed_loader_get_one_processs_batches(val, monkeypatch):
    def first_batch(batch_size):
        loader = val.loader(batch_size, balanced=True, size=SIZE, augment=from_three_generators)
        loader.sampler.epoch = 1
        return next(iter(loader))[0]

    unbroken = val.loader(8, balanced=True, size=SIZE, augment=from_three_generators)
    whole = [next(iter(unbroken))[0] for _ in range(2)][1]
    monkeypatch.setattr(ranks, "world_size", lambda: 2)
    for rank in range(2):
        monkeypatch.setattr(ranks, "rank", lambda rank=rank: rank)
        assert torch.equal(first_batch(4), whole[rank::2])


@forks
def test_workers_and_batch_sizes_change_nothing(val, threads):
    augment, rows = v1.Compose([v1.RandomResizedCrop(SIZE), v1.RandAugment()]), [*range(30)] * 20
    threads(1)
    wanted = images_of(loader_of(val, augment, rows, 7))
    threads(3)
    loader = loader_of(val, augment, rows, 50)
    abandoned = iter(loader)
    next(abandoned)
    loader.set_epoch(0)
    assert torch.equal(images_of(loader), wanted)
    assert torch.equal(next(abandoned)[0], wanted[50:100])
    loader.set_epoch(0)
    assert torch.equal(images_of(pickle.loads(pickle.dumps(loader))), wanted)
    loader.batch_size = 600  # More than the workers have room for.
    assert torch.equal(images_of(loader), wanted)


@forks
@pytest.mark.parametrize(("fail", "cause"), [(lambda: 1 / 0, "ZeroDivision"), (lambda: os._exit(1), "died")])
def test_a_failure_in_a_worker_is_explained(val, threads, fail, cause):
    threads(2)
    loader = loader_of(val, lambda image: fail() if multiprocessing.parent_process() else image)
    with pytest.raises(UserError, match=cause):
        images_of(loader)


@forks
def test_workers_end_with_their_loader(val, threads):
    threads(2)
    earlier, loader = set(multiprocessing.active_children()), loader_of(val, "colorjitter")
    images_of(loader)
    workers = set(multiprocessing.active_children()) - earlier
    del loader
    assert len(workers) == 2
    assert all(multiprocessing.connection.wait([worker.sentinel], timeout=20) for worker in workers)
