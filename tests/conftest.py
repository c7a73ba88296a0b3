import json
import os
import socket
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

from multiceleba import UserError
from multiceleba.__main__ import main
from multiceleba._util import user_files
from multiceleba.benchmark import store
from multiceleba.datasets import building
from multiceleba.datasets.celeba import synthetic
from multiceleba.datasets.request import BuildRequest
from tests.mirror_server import MirrorServer

# The tests' networks are small, and on a busy machine threads would mostly wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def _own_modules():
    """Many tests write a `helper.py`, and none may import an earlier test's."""
    path = list(sys.path)
    yield
    user_files._forget()
    sys.path[:] = path


@pytest.fixture(autouse=True)
def _isolated(_own_modules, monkeypatch, tmp_path):
    """No test reaches a real host, the user's own benchmarks, or the checkout."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", "::1"):
            pytest.fail(f"A test tried to reach {host}.")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("MULTICELEBA_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command in this process and return its standard output."""

    def run(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture
def cli_error(cli):
    """Run a command that must fail, and return its message."""

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            cli(*arguments)
        assert str(caught.value.code).startswith("error: ")
        return caught.value.code

    return run


def _built(folders, recipe):
    root = folders.mktemp("root")
    store.save(building.build(recipe, root), root)
    return root


@pytest.fixture(scope="session")
def real_data():
    if "MULTICELEBA_TEST_DATA" not in os.environ:
        pytest.skip("MULTICELEBA_TEST_DATA does not name a folder with the real data sets")
    return Path(os.environ["MULTICELEBA_TEST_DATA"])


@pytest.fixture(scope="session")
def real_celeba(real_data):
    return real_data / "celeba"


@pytest.fixture(scope="session")
def official_root(real_celeba, tmp_path_factory):
    return _built(tmp_path_factory, BuildRequest(source=real_celeba, labels_only=True))


@pytest.fixture(scope="session")
def sample_root(real_celeba, tmp_path_factory):
    return _built(tmp_path_factory, BuildRequest(source=real_celeba, partial=True))


@pytest.fixture(scope="session")
def toy_copy(tmp_path_factory):
    """Cartoon faces in CelebA's layout, whose gender and age are easier to see than their target."""
    return synthetic.make_copy(tmp_path_factory.mktemp("toy"), (4000, 480, 480), guiding=0.87)


@pytest.fixture(scope="session")
def toy_root(toy_copy, tmp_path_factory):
    return _built(tmp_path_factory, BuildRequest(source=toy_copy, name="toy", guiding="0.9"))


@pytest.fixture(scope="session")
def toy(toy_root):
    return store.load("toy", toy_root)


@pytest.fixture(scope="session")
def tiny_copy(tmp_path_factory):
    """Small enough to copy and edit in each test."""
    return synthetic.make_copy(tmp_path_factory.mktemp("tiny"), (160, 70, 70), guiding=0.6)


@pytest.fixture(scope="session")
def tiny_root(tiny_copy, tmp_path_factory):
    return _built(tmp_path_factory, BuildRequest(source=tiny_copy, name="toy", guiding="0.6"))


@pytest.fixture(scope="session")
def expected():
    """Counts, hashes and scores from the official labels, which the authors' code also gives."""
    return json.loads((Path(__file__).parent / "expected" / "multiceleba.json").read_text())


@pytest.fixture
def server():
    running = MirrorServer()
    yield running
    running.close()


@pytest.fixture
def jobs_run(monkeypatch):
    """A sweep's jobs run in this process, which is much faster. The list names those that trained."""
    names = []

    def run(devices, jobs, then):
        for job in jobs:
            if not job.folder.is_trained():
                names.append(job.folder.path.name)
            with suppress(UserError, KeyboardInterrupt):
                job.train()
            jobs += then(job, False)

    monkeypatch.setattr("reference_training.sweeps.local.run_locally", run)
    monkeypatch.setattr("multiceleba.sweep.importing_ahead", nullcontext)
    return names
