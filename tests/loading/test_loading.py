import errno
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, SubsetRandomSampler
from torchvision import transforms

from multiceleba import MultiCelebA, UserError
from multiceleba.loading.pixels import Decoder, PixelCache
from multiceleba.loading.sampling import EpochSampler

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def papers_transform(size):
    steps = [transforms.CenterCrop(178), transforms.Resize(size), transforms.ToTensor()]
    return transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])


@pytest.fixture
def val(toy_root):
    return MultiCelebA(toy_root, "val", benchmark="toy")


def rows_of(loader):
    return torch.cat([meta.row for _, _, meta in loader]).tolist()


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("start", ["forkserver", "fork", "spawn"])
def test_a_plain_dataloader_works(toy_root, start):
    data = MultiCelebA(toy_root, "val", transform=papers_transform(32), benchmark="toy")
    first = data[0][0]
    images, targets, meta = next(iter(DataLoader(data, 16, num_workers=1, multiprocessing_context=start)))
    table = data.metadata.head(16)
    assert torch.equal(images[0], first)
    assert targets.tolist() == table["target"].tolist()
    assert meta.row.tolist() == list(range(16))
    assert [data.groups[group] for group in meta.group] == table["group"].tolist()
    assert meta.cell.tolist() == table["cell"].tolist()
    assert meta.biases.tolist() == table[["gender", "age"]].to_numpy().tolist()


def test_it_indexes_as_a_list_does(val):
    assert val[-1][2].row == len(val) - 1
    with pytest.raises(IndexError):
        val[len(val)]


@pytest.mark.parametrize("size", [224, 178, 112])
def test_the_loader_is_within_one_grey_level_on_real_photos(sample_root, size):
    plain = MultiCelebA(sample_root, "val", transform=papers_transform(size))
    loader = MultiCelebA(sample_root, "val").loader(40, size=size, sampler=[*range(0, 2800, 80), 0, 0])
    for _ in ("decoding", "cached"):
        ((images, targets, meta),) = loader
        wanted = torch.stack([plain[row][0] for row in meta.row])
        assert ((images - wanted).abs() * torch.tensor(STD).view(3, 1, 1) * 255).max() < 1.001
        assert targets.tolist() == plain.metadata["target"][meta.row.numpy()].tolist()


def test_order_is_seeded_and_new_in_each_epoch(val):
    assert rows_of(val.loader(size=8)) == list(range(len(val)))
    loader = val.loader(100, shuffle=True, seed=1, size=8)
    first, second = rows_of(loader), rows_of(loader)
    assert sorted(first) == sorted(second) == list(range(len(val)))
    assert second != first == rows_of(val.loader(7, shuffle=True, seed=1, size=8))
    assert first != rows_of(val.loader(shuffle=True, seed=2, size=8))


def test_length_last_batch_and_own_sampler(val):
    for drop_last, sizes in [(False, [200, 200, 80]), (True, [200, 200])]:
        loader = val.loader(200, size=8, drop_last=drop_last)
        assert ([len(images) for images, _, _ in loader], len(loader)) == (sizes, len(sizes))
    assert sorted(rows_of(val.loader(2, size=8, sampler=SubsetRandomSampler([3, 9, 4])))) == [3, 4, 9]
    assert rows_of(val.loader(size=8, sampler=torch.tensor([5, 1]))) == [5, 1]
    for wrong in ([-1], val.metadata["group"] == "CC", [0.5, 0.5], [[0, 1]]):
        with pytest.raises(UserError, match="positions from 0 to 479"):
            rows_of(val.loader(sampler=wrong))
    once = val.loader(size=8, sampler=iter([2]))
    assert rows_of(once) == [2]
    with pytest.raises(UserError, match="lasts one pass"):
        rows_of(once)


def test_balanced_sampling_draws_cells_equally(toy):
    train = toy.split("train")
    shares = np.bincount(train.cells[list(EpochSampler(train, balanced=True, seed=0))]) / len(train)
    assert shares == pytest.approx(np.full(8, 1 / 8), abs=0.02)


def test_ordinary_sampling_of_the_sample_has_the_full_proportions(sample_root, expected):
    train = MultiCelebA(sample_root)._split
    full = np.ravel(list(expected["cell_sizes"]["gender,age"]["train"].values()))
    drawn = np.bincount(train.cells[list(EpochSampler(train, balanced=False, seed=0))])
    assert drawn / drawn.sum() == pytest.approx(full / full.sum(), abs=0.005)


@pytest.mark.parametrize("disk_is_full", [False, True])
def test_images_are_decoded_once_unless_the_disk_is_full(toy, monkeypatch, disk_is_full):
    decoder, rows, decoded = Decoder(toy.split("val"), 16), np.array([4, 2, 4, 7]), []
    wanted, square = decoder.decode(rows), decoder.square
    monkeypatch.setattr(decoder, "square", lambda row: decoded.append(row) or square(row))
    cache = PixelCache(decoder)

    def no_space(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    if disk_is_full:
        monkeypatch.setattr("multiceleba.loading.pixels.write_at", no_space)
    assert np.array_equal(cache[rows[:3]], wanted[:3])
    assert np.array_equal(cache[rows], wanted)
    assert sorted(decoded) == ([2, 2, 4, 4, 7] if disk_is_full else [2, 4, 7])


def test_a_batch_that_is_kept_is_never_overwritten(val):
    loader = val.loader(20, size=8)
    kept = [
        (images[3], images.numpy()[4], images.clone()) for images, _, meta in loader if meta.row[0] % 100 == 0
    ]
    for _ in loader:
        pass
    for tensor, array, original in kept:
        assert torch.equal(tensor, original[3])
        assert np.array_equal(array, original[4])


def test_the_first_argument_is_a_split_or_the_root(tiny_root, monkeypatch):
    def opened(*arguments, **options):
        return MultiCelebA(*arguments, **options, benchmark="toy").split

    assert (opened(tiny_root), opened(tiny_root, "val"), opened("val", root=tiny_root)) == (
        "train",
        "val",
        "val",
    )
    with pytest.raises(UserError, match="Leave one out"):
        opened(tiny_root, root=tiny_root)
    monkeypatch.setenv("MULTICELEBA_HOME", str(tiny_root))
    Path("val").mkdir()
    assert opened("val") == "val"
    with pytest.raises(UserError, match="No benchmark"):
        opened(root="val")
    Path("test").symlink_to(tiny_root)
    assert (opened("test"), opened("test", "val")) == ("train", "val")
