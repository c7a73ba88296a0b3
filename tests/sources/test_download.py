import hashlib
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from multiceleba import MultiCelebA, UserError
from multiceleba.datasets import celeba_download
from multiceleba.datasets.recipe import Recipe
from multiceleba.sources.download import RemoteFile, fetch

DATA = random.Random(0).randbytes(1 << 19)
HALF = len(DATA) // 2


@pytest.fixture
def remote(server):
    server.files["data.bin"] = DATA

    def on(*behaviours, drive_id=None):
        urls = tuple(f"{server.url(behaviour)}/data.bin" for behaviour in behaviours)
        return RemoteFile("data.bin", len(DATA), hashlib.sha256(DATA).hexdigest(), urls, drive_id)

    return on


def stub_gdown(monkeypatch, answer):
    def download(id, output, **options):
        if isinstance(answer, Exception):
            raise answer
        Path(output).write_bytes(answer)

    monkeypatch.setitem(sys.modules, "gdown", SimpleNamespace(download=download))


def test_a_verified_file_is_not_fetched_twice(remote, server, tmp_path, capsys):
    for _ in range(2):
        assert fetch(remote("good"), tmp_path).read_bytes() == DATA
    assert len(server.requests) == 1
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["quota", "missing", "cut", "wrong", "wrong-cut", "long"])
def test_a_faulty_mirror_gives_way_to_the_next(remote, tmp_path, fault):
    assert fetch(remote(fault, "good"), tmp_path).read_bytes() == DATA
    assert [path.name for path in tmp_path.glob("data*")] == ["data.bin"]


def test_a_later_run_resumes_and_nothing_spoils_the_part(remote, server, tmp_path):
    with pytest.raises(UserError):
        fetch(remote("cut"), tmp_path)
    assert not (tmp_path / "data.bin").exists()
    assert fetch(remote("quota", "no-range", "good"), tmp_path).read_bytes() == DATA
    assert server.requests[1:] == [(name, "data.bin", HALF) for name in ("quota", "no-range", "good")]


def test_a_mirror_that_cannot_resume_is_the_last_resort(remote, server, tmp_path):
    assert fetch(remote("cut", "no-range", "missing"), tmp_path).read_bytes() == DATA
    assert server.requests[-1] == ("no-range", "data.bin", 0)


def test_a_whole_part_is_verified_without_a_request(remote, server, tmp_path):
    (tmp_path / "data.bin.part").write_bytes(DATA)
    assert fetch(remote("good"), tmp_path).read_bytes() == DATA
    assert server.requests == []


def test_drive_comes_last_and_is_verified(remote, tmp_path, monkeypatch):
    stub_gdown(monkeypatch, DATA[::-1])
    with pytest.raises(UserError, match="Google Drive: the file's SHA-256 is wrong"):
        fetch(remote("missing", drive_id="id"), tmp_path)
    assert fetch(remote("good", drive_id="id"), tmp_path / "first").read_bytes() == DATA
    stub_gdown(monkeypatch, DATA)
    assert fetch(remote("missing", drive_id="id"), tmp_path).read_bytes() == DATA


def test_when_all_fail_each_reason_and_the_way_out_are_given(remote, tmp_path, monkeypatch):
    stub_gdown(monkeypatch, RuntimeError("Too many users"))
    with pytest.raises(UserError) as caught:
        celeba_download.download([remote("quota", "missing", "wrong", drive_id="id")], tmp_path)
    for reason in ("web page", "HTTP 404", "SHA-256", "Too many users", "by hand", "--source"):
        assert reason in str(caught.value)
    assert not (tmp_path / "data.bin").exists()


def test_concurrent_fetches_download_once(remote, server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: fetch(remote("good"), tmp_path), range(4)))
    assert all(path.read_bytes() == DATA for path in paths)
    assert len(server.requests) == 1


def test_the_hub_comes_first_at_its_pinned_revision_and_honours_hf_endpoint(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1/")
    for remote in celeba_download.remote_files():
        revision = "35ebb31405e9da028409199a494f2e77eb10f253"
        assert remote.urls[0] == f"http://127.0.0.1:1/datasets/Yuehao/celeba/resolve/{revision}/{remote.name}"
        assert remote.drive_id
    assert all(
        len(r.urls) == 1 and not r.drive_id for r in celeba_download.remote_files("http://127.0.0.1:1")
    )


def test_build_from_a_mirror_shows_the_terms_once(real_celeba, server, cli, caplog, expected):
    server.files = {path.name: path.read_bytes() for path in real_celeba.glob("*.txt")}
    for _ in range(2):
        cli("build", "--labels-only", "--mirror", server.url("good"))
    assert caplog.text.count("non-commercial") == 1
    assert sorted(name for _, name, _ in server.requests) == sorted(server.files)
    assert len(MultiCelebA()) == expected["sizes"]["train"]


def test_download_true_fetches_all_four_files_and_builds(real_celeba, server, cli, monkeypatch):
    server.files = {path.name: path.read_bytes() for path in real_celeba.iterdir() if path.is_file()}
    remotes = [
        RemoteFile(name, len(data), hashlib.sha256(data).hexdigest(), (f"{server.url('good')}/{name}",))
        for name, data in server.files.items()
    ]
    monkeypatch.setattr(celeba_download, "remote_files", lambda mirror: remotes)
    # The test data has only some of the images.
    monkeypatch.setattr("multiceleba.datasets.building.Recipe", partial(Recipe, partial=True))
    cli("build", "--labels-only", "--biases", "gender,age,mouth")
    val = MultiCelebA(split="val", download=True)
    assert (val[0][0].size, val.biases) == ((178, 218), ["gender", "age", "mouth"])
    MultiCelebA(download=True)
    assert len(server.requests) == len(remotes)
