"""Which device is chosen, and what Apple's GPU could not run. The meta device stands in for it."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from multiceleba import UserError
from multiceleba.benchmark import store
from reference_training import methods
from reference_training.config.resolve import resolve
from reference_training.engine import hardware
from reference_training.engine.context import Context
from reference_training.engine.hardware import Hardware
from tests.brief_settings import BRIEF

CPU, META = torch.device("cpu"), torch.device("meta")


@pytest.mark.parametrize(
    ("cuda", "mps", "ranks", "kind"),
    [(True, True, 1, "cuda"), (False, True, 1, "mps"), (False, True, 2, "cpu"), (False, False, 1, "cpu")],
)
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, ranks, kind):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(hardware, "world_size", lambda: ranks)
    assert hardware._best_kind() == kind
    assert Hardware(torch.device(kind)).full_device.type == kind.replace("mps", "cpu")


def test_each_rank_takes_the_gpu_of_its_local_rank(monkeypatch):
    made_current = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", made_current.append)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert (hardware._this_ranks(torch.device("cuda")), made_current) == (torch.device("cuda:1"), [1])
    with pytest.raises(UserError, match="cannot share cuda:0"):
        hardware._this_ranks(torch.device("cuda:0"))
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(UserError, match="--nproc-per-node 2"):
        hardware._this_ranks(torch.device("cuda"))


class LikeApples(TorchDispatchMode):
    """Refuses what that GPU lacks. The meta device has no values, so the host reads ones from it."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_there = any(isinstance(value, torch.Tensor) and value.is_meta for value in tree_leaves(args))
        if is_there and operator is torch.ops.aten._to_copy.default and kwargs.get("device") == CPU:
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if is_there and operator is torch.ops.aten._local_scalar_dense.default:
            return 1
        assert not (
            is_there and any(word in str(operator) for word in ("fused", "dirichlet", "linalg_solve"))
        )
        result = operator(*args, **kwargs)
        tensors = [value for value in tree_leaves((args, result)) if isinstance(value, torch.Tensor)]
        assert not any(t.is_meta and t.dtype == torch.float64 for t in tensors), f"float64 in {operator}"
        return result


def test_the_stand_in_refuses_float64():
    with LikeApples(), pytest.raises(AssertionError, match="float64"):
        torch.from_numpy(np.ones(2)).to(META)


@pytest.mark.parametrize("name", sorted(methods.summaries()))
def test_no_method_puts_float64_on_apples_gpu(name, tiny_root, monkeypatch):
    monkeypatch.setattr(Hardware, "full_device", CPU)
    monkeypatch.setattr("torch.fx.experimental._config.meta_nonzero_assume_all_nonzero", True, raising=False)
    small = {"model": "mlp", "resolution": 8, "batch_size": 64, "crop_area": 0.8} | BRIEF.get(name, {})
    small |= {"fits": 1, "tune_class_weights": False} if name.startswith("dfr") else {}
    config, method = resolve(methods.find(name), "quick", small)
    toy = store.load("toy", tiny_root)
    with LikeApples():
        method.start(Context.open(toy, config, Hardware(META), method.labelled_splits()))
        for stage in method.stages():
            for rows in islice(stage.sampler(np.random.default_rng(0)), min(1, stage.steps)):
                assert (stage.step or method.step)(method.data.batch(rows, 0)).is_meta
        assert method.context.val.outputs(method.model).dtype == torch.float32
