"""Joining the processes that `torchrun` started, and ending together when one of them fails."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch import distributed

from multiceleba._util import process
from multiceleba._util.errors import UserError
from multiceleba.loading import ranks
from reference_training import methods
from reference_training.config.schema import Config
from reference_training.engine.method import Method
from reference_training.engine.replicas import Replicas
from reference_training.runs.record import RunRecord

_LOST = (
    "Another process of this run has stopped, or cannot be reached. Its own output may say why. "
    "The same command resumes the run."
)


class OtherRankError(UserError):
    """Another process failed first, and reports it. This has the same message."""


@contextmanager
def together() -> Iterator[None]:
    """Under `torchrun`, make a process group unless the caller has one. Only rank 0 logs its progress."""
    with ExitStack() as stack:
        if process.is_under_torchrun() and not ranks.joined():
            stack.enter_context(_process_group())
        if ranks.rank():
            logger = logging.getLogger("multiceleba")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def check_can_share(config: Config, method: type[Method]) -> None:
    count = ranks.world_size()
    if count > 1 and not method.is_distributed:
        declared = f"class {method.__name__}(..., distributed=True)"
        cure = f", or if it is right when they share each batch, write `{declared}`"
        raise UserError(
            f"{methods.name_of(method)} does not train on several processes. "
            f"Run it without torchrun{'' if methods.is_built_in(method) else cure}."
        )
    if config.batch_size % count or config.batch_size < 2 * count:
        raise UserError(
            f"{count} processes cannot share a batch of {config.batch_size} equally, with at least two "
            f"images each. Pass --batch-size {count * max(2, config.batch_size // count)}."
        )


def check_same_run(record: RunRecord, replicas: Replicas) -> None:
    """Not by the data's hash, which counts times of modification, and so differs between nodes' copies."""
    own = {"method": record.method, "benchmark's fingerprint": record.fingerprint} | record.settings
    first = replicas.first(own)
    if differing := [name for name in own if own[name] != first.get(name)]:
        raise UserError(
            f"Rank {replicas.rank} has another {differing[0]} than rank 0. "
            "Give every node the same command, and the same benchmark."
        )


@contextmanager
def _process_group() -> Iterator[None]:
    store, rank, count = next(distributed.rendezvous("env://"))
    # The store outlives a restart and a call of `train`, and still holds the earlier groups' addresses.
    generation = (store.add(f"multiceleba/{count}", 1) - 1) // count
    store = distributed.PrefixStore(f"multiceleba/{count}/{generation}", store)
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    hook = sys.excepthook
    distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
    sys.excepthook = hook  # Each group would add another prefix to every line of a traceback.
    try:
        # A rank that left at once would break the connections that another is still making.
        ranks.summed(torch.zeros(1, device="cpu"))
        yield
    except BaseException as error:
        cause = _first_cause(store, rank, error) if isinstance(error, Exception) else error
        traceback.clear_frames(error.__traceback__)  # A failed exchange's frames keep the group alive.
        # This frees the ranks that wait for us. Closing nccl would wait for them, so torchrun ends those.
        if not torch.cuda.is_initialized():
            distributed.destroy_process_group()
        if cause is error:
            raise
        raise cause from None
    distributed.destroy_process_group()


def _first_cause(store: distributed.Store, rank: int, error: Exception) -> Exception:
    """`error`, unless another rank failed before this one."""
    is_lost = isinstance(error, distributed.DistError) or (
        type(error) is RuntimeError and "gloo" in str(error)
    )
    error = UserError(_LOST) if is_lost else error
    text = str(error) if isinstance(error, UserError) else f"Rank {rank} failed with {error!r}."
    with suppress(RuntimeError):  # The store has gone with the first node.
        first, _, message = store.compare_set("cause", "", f"{rank} {text}").decode().partition(" ")
        return error if int(first) == rank else OtherRankError(message)
    return error
