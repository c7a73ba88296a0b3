"""Locks between processes, also on the mounts of clusters, which often lack flock."""

import _thread
import errno
import logging
import tempfile
from pathlib import Path

import filelock

log = logging.getLogger(__name__)
LEASE_SECONDS = 30.0


def lock(path: Path, wait: bool = True) -> filelock.BaseFileLock:
    """A lock for a `with` block. Without `wait`, it raises `filelock.Timeout` if a live process holds it.

    Without flock it is a lease that its holder renews, so a killed holder's lapses, on any node.
    """
    if _has_flock(path.parent):
        return filelock.FileLock(path, timeout=-1 if wait else 0)
    lease = path.with_name(f"{path.name}.lease")
    if lease.exists():
        log.info("Waiting to see whether the holder of %s is alive.", lease)
    return filelock.SoftFileLease(
        lease, lease_duration=LEASE_SECONDS, timeout=-1 if wait else 1.5 * LEASE_SECONDS, on_compromise=_stop
    )


def _has_flock(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        try:
            return filelock.lock_descriptor(file.fileno(), blocking=False)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            return False


def _stop(loss: filelock.LeaseCompromise) -> None:
    """A holder that was suspended for long must not write beside its successor."""
    log.error("This process lost %s, so it stops. Run the same command to go on.", loss.lock_file)
    _thread.interrupt_main()
