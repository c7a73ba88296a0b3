import gzip
import hashlib
import io
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import gdown
import pytest
from huggingface_hub import constants

from multiceleba import MultiCelebA, UserError
from multiceleba.datasets import building
from multiceleba.datasets.celeba import download as celeba_download
from multiceleba.sources.download import RemoteFile, fetch, from_mirror
from multiceleba.sources.hub import HubFile

DATA = random.Random(0).randbytes(1 << 21)
HALF = len(DATA) // 2


@pytest.fixture
def remote(server):
    server.files["data.bin"] = DATA

    def on(*behaviours, drive_id=None):
        urls = tuple(f"{server.url(behaviour)}/data.bin" for behaviour in behaviours)
        return RemoteFile("data.bin", len(DATA), hashlib.sha256(DATA).hexdigest(), urls, drive_id)

    return on


@pytest.fixture
def on_hub(remote, server, monkeypatch, tmp_path):
    """The real library, with every address and folder of its own replaced."""
    for name, value in {
        "ENDPOINT": server.url("missing"),
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url("missing") + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", "hf_madeup")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)

    def on(behaviour, *mirrors):
        hub, others = (
            HubFile("some/one", "data.bin", "0" * 40, endpoint=server.url(behaviour)),
            remote(*mirrors),
        )
        return from_mirror(replace(others, urls=(hub.url, *others.urls), hub=hub), None)

    return on


@pytest.fixture
def impatient(monkeypatch):
    """The clock moves when it is read, so a pause of the whole process is not taken for a stall."""
    monkeypatch.setattr("multiceleba.sources.watch.time", SimpleNamespace(monotonic=count(step=0.1).__next__))
    monkeypatch.setattr("multiceleba.sources.watch.PATIENCE_SECONDS", 1)


def large_files(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and path.stat().st_size > 1000]


def stub_gdown(monkeypatch, answer):
    def download(id, output, **options):
        if isinstance(answer, Exception):
            raise answer
        Path(output).write_bytes(answer)

    monkeypatch.setattr(gdown, "download", download)


def test_a_verified_file_is_not_fetched_twice(remote, server, tmp_path, capsys):
    for _ in range(2):
        assert fetch(remote("good"), tmp_path).read_bytes() == DATA
    assert len(server.requests) == 1
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "fault", ["quota", "missing", "cut", "wrong", "wrong-cut", "long", "busy", "busy-for-long"]
)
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


@pytest.mark.parametrize(
    ("name", "behaviours"),
    [
        ("a.gz", ["labelled-gzip"]),
        ("a.gz", ["cut", "labelled-gzip"]),
        ("a.gz", ["compressing"]),
        ("a.txt", ["compressing"]),
        ("a.txt", ["cut", "compressing"]),
    ],
)
def test_only_compression_for_transport_is_undone(server, tmp_path, name, behaviours):
    data = server.files[name] = gzip.compress(DATA) if name.endswith(".gz") else DATA
    urls = tuple(f"{server.url(behaviour)}/{name}" for behaviour in behaviours)
    path = fetch(RemoteFile(name, len(data), hashlib.sha256(data).hexdigest(), urls), tmp_path)
    assert path.read_bytes() == data


def test_a_busy_server_gets_the_wait_it_asks_for(remote, on_hub, server, tmp_path):
    for folder, source in [("mirror", remote("busy-once")), ("hub", on_hub("busy-once"))]:
        server.requests.clear()
        started = time.monotonic()
        assert fetch(source, tmp_path / folder).read_bytes() == DATA
        assert time.monotonic() - started >= 1
        assert server.requests == [("busy-once", "data.bin", 0)] * 2


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(("fault", "kept"), [("stall", HALF), ("trickle", HALF), ("slow-headers", 0)])
@pytest.mark.parametrize("first", ["remote", "on_hub"])
def test_a_stall_or_trickle_gives_way_and_its_part_is_kept(request, server, tmp_path, first, fault, kept):
    assert fetch(request.getfixturevalue(first)(fault, "good"), tmp_path).read_bytes() == DATA
    unflushed = min(kept, io.DEFAULT_BUFFER_SIZE) if first == "on_hub" else 0  # The Hub's file is still open.
    assert server.requests[-1] == ("good", "data.bin", pytest.approx(kept, abs=unflushed))
    assert large_files(tmp_path) == ["data.bin"]


@pytest.mark.usefixtures("impatient")
def test_a_slow_but_steady_source_is_waited_for(on_hub, tmp_path):
    assert fetch(on_hub("steady"), tmp_path).read_bytes() == DATA


@pytest.mark.usefixtures("impatient")
def test_gdown_is_given_up_and_resumes_later(remote, server, tmp_path, monkeypatch):
    real = gdown.download
    monkeypatch.setattr(
        gdown, "download", lambda id, **options: real(f"{server.url(id)}/data.bin", **options)
    )
    with pytest.raises(UserError, match="Google Drive: it sent under"):
        fetch(remote(drive_id="trickle"), tmp_path)
    assert fetch(remote(drive_id="good"), tmp_path).read_bytes() == DATA
    assert server.requests[-1] == ("good", "data.bin", HALF)


def test_the_hub_alone_gets_the_token_is_verified_and_leaves_one_copy(on_hub, server, tmp_path):
    assert fetch(on_hub("wrong", "cut", "no-range"), tmp_path).read_bytes() == DATA
    assert server.tokens == {("wrong", "Bearer hf_madeup"), ("cut", None), ("no-range", None)}
    assert fetch(on_hub("good"), tmp_path / "again").read_bytes() == DATA
    assert large_files(tmp_path) == ["data.bin"] * 2


def test_the_hub_resumes_a_part(on_hub, server, tmp_path):
    (tmp_path / "data.bin.part").write_bytes(DATA[:HALF])
    assert fetch(on_hub("good"), tmp_path).read_bytes() == DATA
    assert (server.requests, server.tokens) == ([("good", "data.bin", HALF)], {("good", "Bearer hf_madeup")})


def test_offline_only_a_named_mirror_is_asked(on_hub, server, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    built_in = on_hub("good", "good")
    with pytest.raises(UserError, match="Unset HF_HUB_OFFLINE"):
        fetch(built_in, tmp_path)
    assert server.requests == []
    assert fetch(from_mirror(built_in, server.url("good")), tmp_path) == fetch(built_in, tmp_path)
    assert server.tokens == {("good", None)}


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
    cli("build", "--labels-only", "--biases", "gender,age,mouth")
    build = building.build
    monkeypatch.setattr(building, "build", lambda request, root: build(replace(request, partial=True), root))
    val = MultiCelebA(split="val", download=True)
    assert (val[0][0].size, val.biases) == ((178, 218), ["gender", "age", "mouth"])
    MultiCelebA(download=True)
    assert len(server.requests) == len(remotes)
