"""Training a plain first stage once, for all the runs in which it is the same computation."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import filelock
import numpy as np
import torch

from multiceleba._util.errors import UserError
from multiceleba._util.locks import lock
from multiceleba._util.user_files import is_users, names_function
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.loading.ranks import world_size
from reference_training.engine import checkpoint
from reference_training.engine.checkpoint import Progress
from reference_training.engine.method import Method, Stage
from reference_training.engine.state.snapshot import State

log = logging.getLogger("multiceleba.train")

MOST_BYTES = 2 << 30
_CHOOSING = ("select", "patience", "eval_images", "snapshots", "steps", "epochs")
"""Settings that change no step of a stage whose length is known."""


class SharedStage:
    """A file with the network and the optimiser as the stage leaves them."""

    def __init__(self, path: Path, method: Method) -> None:
        self._path, self._method = path, method
        self._state = State({"self": SimpleNamespace(model=method.model, optimizer=method.optimizer)})

    def take(self) -> Progress | None:
        """Bring the method to the stage's end, if a run has got there before."""
        try:
            saved = checkpoint.Saved(self._path)
        except UserError, OSError:  # It is missing or damaged, and training replaces it.
            return None
        saved.restore(self._state, self._method.device)
        with suppress(OSError):
            self._path.touch()
        log.info("The first stage is that of an earlier run.")
        return saved.progress

    def offer(self, progress: Progress) -> None:
        if progress.stopped:
            return
        self._method.optimizer.zero_grad()
        history = [{name: row[name] for name in ("step", "loss")} for row in progress.history]
        with suppress(OSError):  # A full disk costs later runs time, and this one nothing.
            checkpoint.save(
                self._path, self._state, replace(progress, history=history, candidates=[], best_step=0)
            )
            _drop_least_used(self._path.parent)


@contextmanager
def first_stage(
    folder: Path | None, method: Method, stage: Stage, data: Benchmark
) -> Iterator[SharedStage | None]:
    """Its place in `folder`, held against other runs. None: this run trains the stage for itself alone."""
    with ExitStack() as stack:
        shared = None
        if folder and _is_plain(method, stage) and _is_all_ours(method) and world_size() == 1:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{_key(method, stage, data.state)}.safetensors"
            # A stage that selects must see every checkpoint. So it only gives, and has nothing to wait for.
            if not (stage.selects and path.exists()):
                with suppress(filelock.Timeout):
                    stack.enter_context(lock(path.with_suffix(".lock"), wait=not stage.selects))
                    shared = SharedStage(path, method)
        yield shared


def _is_plain(method: Method, stage: Stage) -> bool:
    """Its steps are ERM's. Of the stages that select, only ERM's own is one that other methods begin with."""
    if not stage.steps or method.context.logged:
        return False
    if stage.step:
        return not stage.selects and getattr(stage.step, "__func__", None) is Method.plain_step
    inherited = ("step", "loss", "sampler", "stages") if stage.selects else ("step", "loss")
    return all(getattr(getattr(method, name), "__func__", None) is vars(Method)[name] for name in inherited)


def _is_all_ours(method: Method) -> bool:
    """A user's code may do anything in a step, and keep it anywhere."""
    augment = method.context.config.augment
    kinds = {type(part) for part in (method, method.optimizer, *method.model.modules())}
    return not (
        method.context.given is not None
        or any(is_users(kind.__module__) for kind in kinds)
        or not type(method).__module__.startswith("reference_training.")
        or hasattr(augment, "transform")
        or names_function(augment or "")
    )


def _key(method: Method, stage: Stage, data: str) -> str:
    """A hash of where the stage starts, of every row that it will draw, and of how it steps."""
    context, model = method.context, method.model
    settings = {name: value for name, value in asdict(context.config).items() if name not in _CHOOSING}
    modes = [m.training for m in model.modules()], [p.requires_grad for p in model.parameters()]
    optimizer = type(method.optimizer), method.optimizer.state_dict()
    machine = context.hardware, str(context.hardware), torch.get_num_threads()
    digest = hashlib.sha256(repr((data, settings, model.architecture, modes, optimizer, machine)).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    for rows in islice(stage.sampler(np.random.default_rng([context.config.seed, 0])), stage.steps):
        digest.update(np.asarray(rows, np.int64).tobytes())
    return digest.hexdigest()[:32]


def _drop_least_used(folder: Path) -> None:
    held = 0
    for path in sorted(folder.glob("*.safetensors"), key=lambda path: -path.stat().st_mtime_ns):
        if held and held + path.stat().st_size > MOST_BYTES:
            path.unlink()
        else:
            held += path.stat().st_size
