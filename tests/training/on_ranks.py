"""What each process does under torchrun: every scenario in one launch, since starting is slow."""

import json
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

from multiceleba import UserError
from reference_training import Method, train, whole_batch
from reference_training.engine import loop
from reference_training.methods.debian import DebiAN
from reference_training.methods.lff import LfF
from reference_training.runs.folder import RunFolder
from reference_training.runs.launch import together
from tests.gloo_threads import assert_gloo_has_ended

RANK = int(os.environ.get("RANK", 0))
SMALL = {"benchmark": "toy", "model": "mlp", "resolution": 8, "precision": "float32", "device": "cpu"}
# Adam would turn a rounding error in a gradient near zero into a whole step.
PLAIN = SMALL | {"optimizer": "sgd", "lr": 0.01, "weight_decay": 0.01, "flip": False, "shift": 0}
PLAIN |= {"batch_size": 48, "steps": 12, "eval_every": 8, "select": "last"}
RANDOM = SMALL | {"batch_size": 48, "steps": 24, "eval_every": 8}


@dataclass
class WideDebiAN(DebiAN, distributed=True):
    """Its loss takes the logarithm of a difference near zero, which magnifies float32's rounding errors."""

    def setup(self):
        super().setup()
        for network in (self.model, self.discoverer):
            network.double().register_forward_pre_hook(lambda _, inputs: inputs[0].double())


METHODS = {
    **{name: {} for name in ("erm", "lff", "upsampling", "upweighting", "groupdro", "subg")},
    **{name: {"first_epochs": 2} for name in ("jtt", "eiil")},
    **{name: {"fits": 1, "tune_class_weights": False} for name in ("dfr", "dfr-val")},
    "lisa": {"mix_alpha": 1e30},  # Every share is then a half.
    "debian": {"method": WideDebiAN},
    "logit-adjustment": {},
    "moo": {"update_period": 3, "weight_lr": 0.05},
    **{rule: {"method": "moo", "rule": rule, "steps": 4} for rule in ("mgda", "gradnorm", "moco")},
}


@dataclass
class Normed(Method, distributed=True):
    """With batch norm and dropout, a layer that one rank skips, and weights that the seed does not fix."""

    def setup(self):
        self.extra = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(100), nn.Linear(100, 2))
        self.skipped, self.unused = nn.Linear(2, 2), nn.Linear(2, 2)
        nn.init.constant_(self.unused.weight, 1 + RANK)
        self.unused.register_buffer("order", torch.arange(3).roll(RANK))
        self.others = self.context.new_optimizer(nn.ModuleList([self.extra, self.skipped, self.unused]))

    def step(self, batch):
        logits = self.extra(self.model.features(batch.images))
        loss = nn.functional.cross_entropy(self.skipped(logits) if RANK else logits, batch.targets)
        for optimizer in (self.optimizer, self.others):
            optimizer.zero_grad()
        loss.backward()
        for optimizer in (self.optimizer, self.others):
            optimizer.step()
        self.log("rank", RANK)
        self.log("images", len(batch.rows))
        self.log("equal draws", whole_batch(torch.rand(1)).diff() == 0)
        if RANK:
            self.log("only on rank 1", 7)
        return loss.detach()


@dataclass
class Undeclared(LfF):
    pass


@dataclass
class Faulty(Method, distributed=True):
    fault: str = ""

    def loss(self, batch):
        is_now = RANK == 1 and batch.step == 2
        if is_now and self.fault == "mistake":
            raise UserError("Only rank 1 minds.")
        if is_now and self.fault == "interruption":
            raise KeyboardInterrupt("Interrupted.")
        if is_now and self.fault == "drift":
            self.model.head.weight.data *= 2
        return super().loss(batch) * (torch.nan if is_now and self.fault == "divergence" else 1)


def outcome(name, **settings):
    """Keep this rank's last state of every network, and what `train` gave."""
    rows, fit = [], loop.Loop.fit

    def watched(self):
        result = fit(self)
        modules = {k: v for k, v in vars(self._method).items() if isinstance(v, nn.Module)}
        torch.save(nn.ModuleDict(modules | {"result": result}).state_dict(), f"{name}-{RANK}.pt")
        return result

    loop.Loop.fit = watched
    try:
        result = train(**{"method": name} | settings, preset="quick", out=name, log_to=rows.append)
        result = result.test["unbiased"]
    except (UserError, KeyboardInterrupt) as error:
        result = error  # With its traceback, which Python would keep until the exit.
    finally:
        loop.Loop.fit = fit
    if "RANK" in os.environ:
        assert_gloo_has_ended()
    Path(f"{name}-{RANK}.json").write_text(json.dumps({"result": result, "rows": rows}, default=str))


def nobody_begins_before_all_have_joined():
    join = torch.distributed.init_process_group

    def join_slowly(*arguments, **options):
        join(*arguments, **options)
        time.sleep(0.3 * RANK)
        Path(f"joined-{RANK}").touch()

    with patch("torch.distributed.init_process_group", join_slowly), together():
        assert Path("joined-1").exists()


def everything():
    for name, settings in METHODS.items():
        outcome(name, **PLAIN | settings)
    outcome("own-debian", method="debian", **RANDOM)
    outcome("cutmix", method="lisa", **RANDOM, mixing="cutmix")
    outcome("normed", method=Normed, **RANDOM)
    outcome("hex", **RANDOM)
    outcome("undeclared", method=Undeclared, **RANDOM)
    outcome("odd", method="erm", **RANDOM | {"batch_size": 47})
    outcome("odd-pairs", method="lisa", **RANDOM | {"batch_size": 46}, mixing="cutmix")
    outcome("seeds", method="erm", **RANDOM, seed=RANK)
    for fault in ("mistake", "interruption", "drift", "divergence"):
        outcome(fault, method=Faulty, **RANDOM, fault=fault)
    for _ in range(2):
        outcome("erm-again", method="erm", **PLAIN)
    outcome("unbroken", method="moo", **RANDOM)
    nobody_begins_before_all_have_joined()


def killed_once():
    """Rank 1 dies in the first attempt, once a checkpoint is there. It has a disk of its own."""
    os.chdir(f"disk-{RANK}")
    loop.CHECKPOINT_SECONDS, validate = 0, loop.Loop._validate

    def deadly(self, *arguments):
        if RANK == 1 and self.progress.step == 16 and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return validate(self, *arguments)

    loop.Loop._validate = deadly
    outcome("broken", method="moo", **RANDOM)


if __name__ == "__main__":
    RunFolder.write_plots = lambda *_: None  # They would take most of the time.
    {"everything": everything, "killed-once": killed_once}[sys.argv[1]]()
