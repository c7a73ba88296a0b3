"""A process that trains run after run, and keeps its imports, decoded images and compiled code."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch._dynamo  # Every optimiser imports it, which is slow.
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from reference_training.data.kept import start_keeping
from reference_training.sweeps.job import Job


def serve(connection: Connection, threads: int) -> None:
    """Take a job with its log file, and answer with why it failed, or with nothing."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the sweep to handle.
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # As in a single run, and not how this one started.
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a killed process would leave behind.
    _use_threads(threads)
    # The default is meant for one run's shapes. Past it, torch silently stops compiling.
    torch._dynamo.config.cache_size_limit = torch._dynamo.config.accumulated_cache_size_limit = 4096
    start_keeping()
    gc.freeze()  # Collecting then skips the imports, and leaves their pages shared.
    while True:
        failure = _train(*connection.recv())
        gc.collect()  # The next run needs the device's memory.
        connection.send(failure)


def _train(job: Job, log: Path) -> str:
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    failure = ""
    try:
        job()
    except SystemExit as error:
        print(failure := str(error.code), file=sys.stderr)
    except Exception as error:
        traceback.print_exc()
        failure = repr(error)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    return failure


def _use_threads(count: int) -> None:
    """In the libraries that are loaded, and in those that will be."""
    threadpool_limits(count)
    torch.set_num_threads(count)
    os.environ.update({f"{name}_NUM_THREADS": str(count) for name in ("OMP", "OPENBLAS", "MKL")})


def _end_with_the_sweep() -> None:
    """It holds a pipe that closes however it ends."""
    sweep = multiprocessing.parent_process()
    assert sweep is not None
    sweep.join()
    os._exit(1)
