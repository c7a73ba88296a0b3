"""Training under torchrun, with two gloo processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import torch

from multiceleba import UserError
from reference_training import predict, train
from tests.training import on_ranks
from tests.training.rig import close

pytestmark = pytest.mark.integration

COMMAND = ("-m", "reference_training", "--preset", "quick", "--benchmark", "toy", "--model", "mlp")
COMMAND += ("--resolution", "8", "--steps", "10", "--device", "cpu", "--out", "run")


def torchrun(folder, root, port, *arguments, nodes=1, node=0):
    layout = ("--nnodes", nodes, "--node-rank", node, "--nproc-per-node", 2 // nodes)
    address = ("--master-addr", "127.0.0.1", "--master-port", port)
    own = {"MULTICELEBA_HOME": str(root), "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *map(str, (*layout, *address, *arguments))],
        cwd=folder,
        env=os.environ | own | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@contextmanager
def reserved_port():
    """Bound but not listening: torchrun can take it, and the system gives it to nobody else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def port():
    with reserved_port() as number:
        yield number


def ended(process, succeeds=True):
    try:
        printed, errors = process.communicate(timeout=300)
    finally:
        process.terminate()
    assert (process.returncode == 0) == succeeds, errors
    return printed, errors


@pytest.fixture(scope="module")
def launch(tmp_path_factory, tiny_root):
    folder = tmp_path_factory.mktemp("ranks")
    with reserved_port() as port:
        ended(torchrun(folder, tiny_root, port, on_ranks.__file__, "everything"))
    return folder


def weights(folder, name, rank=0):
    return torch.load(folder / f"{name}-{rank}.pt", weights_only=True)


def outcomes(folder, name):
    return [json.loads((folder / f"{name}-{rank}.json").read_text()) for rank in (0, 1)]


# Few tests, since each of pytest's workers would repeat the launch.
@pytest.mark.usefixtures("quick_reports")
def test_two_processes_train_as_one_does(launch, tiny_root):
    for name, settings in on_ranks.METHODS.items():
        on_ranks.outcome(name, root=tiny_root, **on_ranks.PLAIN | settings)
        alone, shared = weights(Path(), name), weights(launch, name)
        # DFR's solver stops at a tolerance, so it magnifies rounding errors in its features.
        refitted = [key for key in alone if name.startswith("dfr") and ".head." in key]
        close(*({k: v for k, v in w.items() if k not in refitted} for w in (shared, alone)), 1e-5, name)
        close(*({k: w[k] for k in refitted} for w in (shared, alone)), 0.05, name)
        histories = [pd.read_csv(folder / name / "metrics.csv") for folder in (launch, Path())]
        pd.testing.assert_frame_equal(*histories, atol=1e-4, obj=name)

    for name in (*on_ranks.METHODS, "own-debian", "cutmix", "normed"):
        close(weights(launch, name, 1), weights(launch, name), 0, name)
        first, second = outcomes(launch, name)
        assert first["result"] == second["result"] == first["rows"][-1]["final/unbiased_test"]
        assert second["rows"] == []

    logged = pd.read_csv(launch / "normed" / "metrics.csv")[
        ["rank", "images", "equal draws", "only on rank 1"]
    ]
    assert logged.drop_duplicates().to_numpy().tolist() == [[0.5, 24, 0, 7]]
    assert (weights(launch, "normed")["unused.weight"] == 1).all()

    assert [outcome["rows"] for outcome in outcomes(launch, "erm-again")] == [[], []]
    assert json.loads((launch / "erm" / "config.json").read_text())["world_size"] == 2
    saved = pd.read_csv(launch / "erm" / "predictions-test.csv")
    predict(launch / "erm", "again.csv", root=tiny_root)
    assert pd.read_csv("again.csv")[saved.columns].equals(saved)
    with pytest.raises(UserError, match="processes 2 against 1"):
        train("erm", "quick", root=tiny_root, out=launch / "erm", **on_ranks.PLAIN)


def test_every_rank_hears_of_a_fault_on_any(launch):
    before_training = {
        "hex": "hex does not train on several processes. Run it without torchrun.",
        "undeclared": "class Undeclared(..., distributed=True)",
        "odd": "Pass --batch-size 46",
        "odd-pairs": "23 images at a time, which 2 processes cannot share",
        "seeds": "Rank 1 has another seed",
    }
    later = {
        "mistake": "Only rank 1 minds.",
        "drift": "drifted apart",
        "divergence": "The loss is nan at step 3",
    }
    for name, words in (before_training | later).items():
        first, second = (outcome["result"] for outcome in outcomes(launch, name))
        assert first == second
        assert words in first
    assert [name for name in before_training if (launch / name / "config.json").exists()] == []
    left_behind, interrupted = (outcome["result"] for outcome in outcomes(launch, "interruption"))
    assert "Another process of this run has stopped" in left_behind
    assert interrupted == "Interrupted."


def test_a_killed_rank_resumes_to_the_same_weights_without_a_shared_disk(launch, tiny_root, tmp_path, port):
    for rank in (0, 1):
        Path(f"disk-{rank}").mkdir()
    script = (on_ranks.__file__, "killed-once")
    _, errors = ended(torchrun(tmp_path, tiny_root, port, "--max-restarts", 1, *script))
    assert Path("disk-1/died").exists()
    assert not Path("disk-1/broken").exists()
    assert "8/24" in errors.rpartition(" 0/24")[2]
    for name in ("model.safetensors", "metrics.csv", "predictions-test.csv"):
        assert Path("disk-0/broken", name).read_bytes() == (launch / "unbroken" / name).read_bytes()
    close(weights(Path("disk-1"), "broken", 1), weights(launch, "unbroken"), 0)


def test_the_command_on_two_nodes_gives_one_folder_and_one_report(tiny_root, tmp_path, port):
    disks = [tmp_path / "first", tmp_path / "second"]
    for disk in disks:
        disk.mkdir()
    nodes = [torchrun(disk, tiny_root, port, *COMMAND, nodes=2, node=n) for n, disk in enumerate(disks)]
    (report, progress), (nothing, quiet) = map(ended, nodes)
    assert report.count("Kept step") == progress.count("Training moo") == progress.count(" 0/10") == 1
    assert (nothing, "raining" in quiet) == ("", False)
    assert (disks[0] / "run" / "SHA256SUMS").exists()
    assert list(disks[1].iterdir()) == []


def test_the_command_refuses_in_one_message(tiny_root, tmp_path, port):
    _, errors = ended(torchrun(tmp_path, tiny_root, port, *COMMAND, "--method", "hex"), succeeds=False)
    assert errors.count("error: ") == errors.count("hex does not train on several processes") == 1
    assert "UserError" not in errors
    assert not Path("run").exists()
