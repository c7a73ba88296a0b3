import numpy as np
import pytest
import torch
import torchvision

from multiceleba.benchmark.record import Preprocessing
from multiceleba.loading.augment import flip_and_shift, random_crops
from multiceleba.loading.source import BatchSource
from multiceleba.sources.images import ImageFiles
from reference_training.data.views import Views, jitter_colours


def test_augmentation_only_mirrors_and_moves():
    torch.manual_seed(0)
    image = torch.randint(256, (8, 8, 3), dtype=torch.uint8)
    padded = np.pad(image.numpy(), ((1, 1), (1, 1), (0, 0)), mode="edge")
    moved = [padded[y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    allowed = {view.tobytes() for crop in moved for view in (crop, crop[:, ::-1])}
    assert {
        result.numpy().tobytes() for result in flip_and_shift(image.expand(300, 8, 8, 3), flip=True, shift=1)
    } == allowed


def test_streamed_and_resident_images_are_equal(toy):
    streamed, resident = (BatchSource(toy.split("val"), 16, torch.device("cpu")) for _ in range(2))
    resident._decodes_ahead, rows = True, np.array([7, 300, 7])
    assert torch.equal(resident.fetch(rows), streamed.fetch(rows))


def test_a_cpu_decodes_only_the_images_that_are_drawn_and_each_once(toy, monkeypatch):
    decoded, decode = [], ImageFiles.decode
    monkeypatch.setattr(ImageFiles, "decode", lambda *given: decoded.append(given[1]) or decode(*given))
    feed = BatchSource(toy.split("train"), 16, torch.device("cpu"), resident=True)
    for rows in ([7, 300, 7], [300, 5]):
        feed.fetch(np.array(rows))
    assert sorted(decoded) == [5, 7, 300]


def test_random_crops_are_boxes_of_the_stated_area_and_shape():
    torch.manual_seed(0)
    ramp = (torch.arange(64) + 0.5) / 64
    positions = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.ones(64, 64)])
    crops = random_crops(positions.expand(500, 3, 64, 64), 16, least_area=0.3)
    width, height = ((crops[:, axis, -1, -1] - crops[:, axis, 0, 0]) * 16 / 15 for axis in (0, 1))
    assert ((width * height).min().item(), (width * height).max().item()) == pytest.approx((0.3, 1), abs=0.04)
    assert ((width / height).min().item(), (width / height).max().item()) == pytest.approx(
        (3 / 4, 4 / 3), abs=0.02
    )


def test_jitter_leaves_grey_images_grey_and_can_make_any_so():
    torch.manual_seed(0)
    images = torch.rand(20, 3, 4, 4)
    assert jitter_colours(images[:, :1].expand_as(images), 0).std(dim=1).max() < 1e-6
    assert jitter_colours(images, 1).std(dim=1).max() < 1e-6
    assert jitter_colours(images, 0).std(dim=1).mean() > 0.1


def test_normalisation_is_torchvisions():
    inputs, pixels = Preprocessing(), torch.rand(2, 3, 4, 4)
    normalised = torchvision.transforms.Normalize(inputs.mean, inputs.std)(pixels)
    ours = Views(inputs.mean, inputs.std)
    torch.testing.assert_close((ours.apply(pixels), ours.undo(normalised)), (normalised, pixels))
