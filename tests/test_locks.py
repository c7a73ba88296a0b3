import errno
import time

import filelock
import pytest

from multiceleba._util import locks

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def _without_flock(request, monkeypatch):
    def flock(*arguments):
        raise OSError(request.param, "No locks on this mount")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)


@pytest.mark.usefixtures("_without_flock")
def test_a_live_holder_keeps_others_out_and_one_killed_on_another_node_does_not(tmp_path, monkeypatch):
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
