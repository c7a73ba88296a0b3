"""Sweeps in real processes, and on a stand-in for Slurm."""

import json
import os
import re
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import submitit
import torch

from reference_training import train
from reference_training.sweeps import local, processes, slurm

TINY = {
    "model": "mlp",
    "resolution": 8,
    "steps": 12,
    "eval_every": 6,
    "precision": "float32",
    "batch_size": 32,
}
METHOD = """import os, time, torch
from reference_training import Method

class {}(Method):
    def setup(self):
"""


@pytest.fixture
def command(tiny_root):
    place = ("--root", tiny_root, "--benchmark", "toy", "--entries", "entries", "--preset", "quick")
    return ("sweep", *place, "--set", *(f"{name}={value}" for name, value in TINY.items()))


@pytest.fixture
def pids(monkeypatch):
    """Of the workers that were started."""
    started, start = [], processes.Worker.__init__

    def start_and_note(self, threads):
        start(self, threads)
        started.append(self._process.pid)

    monkeypatch.setattr(processes.Worker, "__init__", start_and_note)
    return started


def method(name, *lines):
    Path(f"{name}.py").write_text(METHOD.format(name) + "".join(f"        {line}\n" for line in lines))
    return f"{name}.py"


@pytest.mark.integration
def test_runs_equal_single_ones_whatever_ran_before_them(command, cli, tiny_root, pids):
    spoiler = method(
        "Spoiler",
        "torch.spoilt = getattr(torch, 'spoilt', 0) + 1",
        "assert torch.spoilt == 1",
        "torch.nn.functional.cross_entropy = lambda logits, *_, **__: logits.mean()",
    )
    options = ("lr=0.01,0.02", "shift=0,1", "first_epochs=1", "--seeds", 2, "--devices", "cpu")
    cli(*command, *options, "--methods", f"{spoiler},jtt,eiil,moo")
    assert len(pids) == 4 + 1 + 1 + 1  # The user's trials, its two seeds, and one for all that follow.
    assert any("that of an earlier run" in path.read_text() for path in Path("runs").rglob("job.log"))
    tested = [path.parent for path in Path("runs/sweep").glob("[jem]*/predictions-test.csv")]
    assert len(tested) == 6
    for folder in tested:
        record = json.loads((folder / "config.json").read_text())
        alone = Path(train(record["method"], "quick", root=tiny_root, out=folder.name, **record["settings"]))
        assert (folder / "SHA256SUMS").read_text() == (alone / "SHA256SUMS").read_text()


@pytest.mark.integration
def test_a_crash_a_kill_and_a_hang_take_only_their_own_runs(command, cli_error, capsys, monkeypatch, pids):
    monkeypatch.setattr(local, "SECONDS_A_LOOK", 0.2)
    monkeypatch.setattr(local, "LOOKS_UNTIL_HUNG", 15)  # A sound run may wait a second for a busy disk.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    once = "if not os.path.exists('{0}'): os.mkdir('{0}'); {1}"
    files = [
        method("Fails", "raise KeyError('oops')"),
        method("Exits", "os._exit(3)"),
        method("Killed", once.format("killed", "os.kill(os.getpid(), 9)")),
        method("Hangs", once.format("hung", "time.sleep(600)")),
    ]
    options = ("--methods", ",".join([*files, "erm"]), "--seeds", "1", "--devices", "cpu,cpu")
    assert "2 methods did not finish" in cli_error(*command, *options)
    printed = capsys.readouterr()
    assert re.findall(r"^(\w+).*UNFINISHED", printed.out, re.MULTILINE) == ["fails", "exits"]
    assert "failed: KeyError('oops')" in printed.err
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize("is_stopped", [False, True])
def test_slurm_is_given_jobs_as_they_fall_due_and_cancels_them_if_stopped(
    command, cli, monkeypatch, is_stopped
):
    arrays, queue, cancelled = [], {}, []

    def submit(self, jobs):
        arrays.append([(job.method, job.settings["seed"]) for job in jobs])
        names = {f"{len(arrays)}_{number}": job for number, job in enumerate(jobs)}
        queue.update(names)
        return [SimpleNamespace(job_id=name) for name in names]

    def run(command, **_):
        if command[0] == "scancel":
            return cancelled.extend(command[1:])
        if is_stopped and len(arrays) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        queue.pop(next(iter(queue))).train()
        return SimpleNamespace(returncode=0, stdout="\n".join(queue), stderr="")

    monkeypatch.setattr(slurm, "_SECONDS_A_LOOK", 0)
    monkeypatch.setattr(slurm, "subprocess", SimpleNamespace(run=run))
    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    monkeypatch.setattr(submitit.SlurmExecutor, "submit_array", submit)
    options = ("repeats=2,3", "first_epochs=1", "--methods", "jtt,erm", "--seeds", 2, "--slurm")
    if is_stopped:
        with pytest.raises(SystemExit, match="130"):
            cli(*command, *options)
    else:
        assert "UNFINISHED" not in cli(*command, *options)
    assert arrays == [[("jtt", 0), ("jtt", 0), ("erm", 0), ("erm", 1)], [("jtt", 0), ("jtt", 1)]]
    assert cancelled == ["1", "2"] * is_stopped
