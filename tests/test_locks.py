import errno
import time

import filelock
import pytest

from multiceleba._util import locks

fcntl = pytest.importorskip("fcntl")


def refuse_flock(monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, "No locks on this mount")

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_mount_without_flock_gets_a_lease(tmp_path, monkeypatch, code):
    refuse_flock(monkeypatch, code)
    with locks.lock(tmp_path / "lock"):
        assert (tmp_path / "lock.lease").exists()


def test_a_live_holder_keeps_others_out_and_one_killed_on_another_node_does_not(tmp_path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.5)  # A shorter one lapses while a busy machine pauses us.
    path, marker = tmp_path / "lock", tmp_path / "lock.lease"
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another-node")
        with locks.lock(path, wait=False):
            left_behind = marker.read_text()
            with pytest.raises(filelock.Timeout):
                locks.lock(path, wait=False).acquire()
    assert "another-node" in left_behind
    marker.write_text(left_behind)
    start = time.monotonic()
    with locks.lock(path, wait=False):
        assert time.monotonic() - start >= locks.LEASE_SECONDS
    assert list(tmp_path.iterdir()) == []
