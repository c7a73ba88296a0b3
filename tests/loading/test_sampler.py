import os
import sys
from itertools import chain

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from multiceleba import MultiCelebA, UserError
from multiceleba.loading import ranks


@pytest.fixture
def become(monkeypatch):
    def become(rank, world_size):
        monkeypatch.setattr(ranks, "rank", lambda: rank)
        monkeypatch.setattr(ranks, "world_size", lambda: world_size)

    return become


def opened(root, split, benchmark="toy"):
    return MultiCelebA(root, split, transform=lambda image: 0, benchmark=benchmark)


def rows_of(loader):
    return torch.cat([meta.row for _, _, meta in loader]).tolist()


@pytest.mark.parametrize("balanced", [False, True])
def test_a_dataloader_gets_the_loaders_draws_pass_after_pass(toy_root, balanced):
    data = opened(toy_root, "val")
    plain = DataLoader(data, 50, sampler=data.sampler(balanced, seed=3))
    fast = MultiCelebA(toy_root, "val", benchmark="toy").loader(64, balanced=balanced, seed=3, size=8)
    passes = [rows_of(plain) for _ in range(2)]
    assert passes == [rows_of(fast) for _ in range(2)]
    assert (passes[0] != passes[1]) == balanced
    plain.sampler.set_epoch(1)
    iter(plain.sampler)  # A DataLoader with workers does so, and it is no pass.
    assert (list(plain.sampler), plain.sampler.epoch) == (passes[1], 2)


@pytest.mark.parametrize("world_size", [2, 7])
@pytest.mark.parametrize(("split", "balanced"), [("train", False), ("train", True), ("test", False)])
def test_the_ranks_take_one_processs_draws_in_turn(toy_root, become, world_size, split, balanced):
    data = MultiCelebA(toy_root, split, benchmark="toy")
    whole, samplers = list(data.sampler(balanced)), [data.sampler(balanced) for _ in range(world_size)]
    together = []
    for rank, sampler in enumerate(samplers):
        become(rank, world_size)  # After the sampler was made, as under Lightning.
        shard, wanted = list(sampler), whole[rank::world_size]
        assert shard[: len(wanted)] == wanted
        assert (
            len(shard) == len(sampler) == (-(-len(whole) // world_size) if split == "train" else len(wanted))
        )
        assert list(data.loader(balanced=balanced).sampler) == shard
        assert list(data.sampler(balanced, shard=False)) == whole
        together += shard
    assert split == "train" or sorted(together) == list(range(len(data)))


@pytest.mark.parametrize("read", ["loader", "sampler", "torch's sampler", "shuffled"])
def test_predictions_without_ids_are_refused_after_a_shard(toy_root, become, read):
    data = MultiCelebA(toy_root, "test", benchmark="toy")
    targets = data.metadata["target"].to_numpy()
    become(1, 2)
    if read in ("loader", "shuffled"):
        rows_of(data.loader(size=8, shuffle=read == "shuffled"))
    else:
        for row in data.sampler() if read == "sampler" else DistributedSampler(data, 2, 1, shuffle=False):
            data[row]
    become(0, 1)  # The process group has ended.
    joined = np.r_[0 : len(data) : 2, 1 : len(data) : 2]
    with pytest.raises(UserError, match="rows"):
        data.evaluate(targets[joined])
    assert data.evaluate(targets[joined], rows=joined)["worst"] == 100
    become(1, 2)
    rows_of(data.loader(size=8, shard=False))
    assert data.evaluate(targets)["worst"] == 100


@pytest.mark.parametrize("order", ["shuffled", "ordinary", "balanced", "in order"])
def test_only_a_plain_shuffle_of_a_partial_benchmark_raises_the_alarm(sample_root, caplog, order):
    data = MultiCelebA(sample_root)
    rows = {
        "shuffled": np.random.default_rng(0).permutation(len(data)),
        "ordinary": list(data.sampler()),
        "balanced": list(data.sampler(balanced=True)),
        "in order": range(len(data)),
    }[order]
    for row in rows[:512]:
        data[row]
    assert len(caplog.records) == (order == "shuffled")
    assert order != "shuffled" or "64% of the images drawn are all-guiding, not 91%" in caplog.text


def predict_with_lightning(rank, root, folder):
    import lightning

    class Rows(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def predict_step(self, batch):
            return batch[2].row

    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    data = opened(root, "test")
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", barebones=True)
    rows = trainer.predict(Rows(), DataLoader(data, 50, sampler=data.sampler()))
    np.save(folder / f"{rank}.npy", torch.cat(rows))


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_lightning_does_not_shard_again(toy_root, tmp_path):
    pytest.importorskip("lightning")
    torch.multiprocessing.start_processes(
        predict_with_lightning, (toy_root, tmp_path), 2, start_method="fork"
    )
    for rank in range(2):
        assert np.load(f"{rank}.npy").tolist() == list(range(rank, 480, 2))


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore")
def test_accelerate_shards_an_unsharded_sampler_pass_after_pass(toy_root, become):
    accelerate = pytest.importorskip("accelerate")
    data = opened(toy_root, "val")
    whole, loaders = data.sampler(balanced=True), []
    wanted = [list(whole) for _ in range(2)]
    become(1, 2)
    for rank in range(2):
        plain = DataLoader(data, 40, sampler=data.sampler(balanced=True, shard=False))
        loaders.append(accelerate.data_loader.prepare_data_loader(plain, num_processes=2, process_index=rank))
    for draws in wanted:
        assert rows_of(chain.from_iterable(zip(*loaders, strict=True))) == draws
