"""Kills, full and read-only disks, rival processes, and sources that change. Nothing may be lost."""

import errno
import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from multiceleba import MultiCelebA, UserError
from multiceleba._util.files import new_folder
from multiceleba.benchmark import store
from reference_training.engine import loop
from tests import miniatures

TRAIN = (
    "train",
    "--benchmark",
    "tiny",
    "--model",
    "mlp",
    "--resolution",
    "8",
    "--steps",
    "4",
    "--out",
    "run",
)


@pytest.fixture
def build(tiny_copy):
    return ("build", "--source", str(tiny_copy), "--name", "tiny", "--guiding", "0.6")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextmanager
def disk_full_at(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def killed(where, *arguments):
    """Run a command that dies without any cleaning up when it reaches a function."""
    script = f"import os, {where.rpartition('.')[0]}; {where} = lambda *a, **k: os._exit(9)"
    script += "; from multiceleba.__main__ import main; main()"
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 9


def test_a_killed_build_leaves_the_earlier_one_and_its_remains_go_later(build, cli):
    cli(*build)
    earlier = store.path_of("tiny", None).read_bytes()
    killed("os.fsync", *build[:-1], "0.7", "--replace")
    assert (store.path_of("tiny", None).read_bytes(), store.built_names(None)) == (earlier, ["tiny"])
    (remains,) = Path("home/benchmarks").glob(".*")
    os.utime(remains, (0, time.time() - 7200))
    cli(*build)
    assert not remains.exists()


def test_a_process_killed_while_decoding_leaves_no_cache_behind(build, cli, monkeypatch):
    cli(*build)
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").absolute()))
    script = "import os, multiceleba as m; next(iter(m.MultiCelebA(benchmark='tiny').loader(8))); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert contents("scratch") == {}


def test_a_full_disk_stops_a_build_and_keeps_the_earlier_one(build, cli, cli_error):
    cli(*build)
    before = contents("home")
    with disk_full_at(5000):
        message = cli_error(*build[:-1], "0.7", "--replace")
    assert "tiny.parquet" in message
    assert "Make room" in message
    assert contents("home") == before


def test_a_run_goes_on_after_a_full_disk_or_a_torn_checkpoint(build, cli, cli_error, monkeypatch):
    cli(*build)
    cli(*TRAIN[:-1], "unbroken")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with disk_full_at(100_000):
        assert "stage-1.safetensors" in cli_error(*TRAIN)
    Path("run/checkpoints/.stage-1.safetensors.0123abcd.tmp").write_bytes(b"half a checkpoint")
    cli(*TRAIN)
    assert Path("run/model.safetensors").read_bytes() == Path("unbroken/model.safetensors").read_bytes()


def test_a_download_goes_on_after_a_full_disk(cli, cli_error, server, monkeypatch):
    server.files = miniatures.mnist(monkeypatch)
    command = ("build", "--benchmark", "colored-mnist", "--mirror", server.url("good"))
    with disk_full_at(200_000):
        assert "Make room" in cli_error(*command)
    assert "predict digit" in cli(*command)
    assert server.requests[1] == ("good", "train-images-idx3-ubyte.gz", 200_000)


def test_without_a_network_a_download_names_each_address(cli_error, server):
    address = server.url("good")
    server.close()
    assert f"Could not download train-images-idx3-ubyte.gz:\n  {address}" in cli_error(
        "build", "--benchmark", "colored-mnist", "--mirror", address
    )


def test_a_read_only_root_serves_all_but_building(build, cli, cli_error, monkeypatch):
    cli(*build)
    evaluate = ("evaluate", "run/predictions-test.csv", "--benchmark", "tiny")
    printed = [cli(*TRAIN), cli(*evaluate)]
    Path("run").rename("earlier")
    before, open_file = contents("home"), Path.open

    def read_only(path, mode="r", *arguments, **options):  # Permissions would not stop an administrator.
        if "w" in mode and Path("home").absolute() in path.absolute().parents:
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        return open_file(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", read_only)
    assert [cli(*TRAIN), cli(*evaluate)] == printed
    assert Path("run/model.safetensors").read_bytes() == Path("earlier/model.safetensors").read_bytes()
    assert "tiny.parquet'. To write, choose another --root" in cli_error(*build)
    assert contents("home") == before


def test_processes_that_build_into_one_root_all_succeed():
    miniatures.waterbirds(Path("data"))
    command = [sys.executable, "-m", "multiceleba.build", "--benchmark", "waterbirds", "--source"]
    command.append(shutil.make_archive("birds", "gztar", "data"))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(subprocess.call, [command] * 3)) == [0, 0, 0]
    assert len(contents("home")) == 2
    assert len(list(MultiCelebA(benchmark="waterbirds"))) == 6


def test_loaders_that_cache_at_once_do_not_mix(toy_root):
    def two_passes(size):
        loader = MultiCelebA(toy_root, "val", benchmark="toy").loader(480, size=size)
        return [next(iter(loader))[0] for _ in range(2)]

    with ThreadPoolExecutor(2) as pool:
        for first, second in pool.map(two_passes, [8, 12]):
            assert torch.equal(first, second)


def test_an_image_replaced_after_the_build_is_noticed_and_nothing_stale_is_used(cli):
    miniatures.waterbirds(Path("data"))
    (path,) = Path("data").rglob("Bird_1.jpg")
    for colour in (0, 255):
        Image.new("RGB", (60 + colour, 40), (colour,) * 3).save(path)
        if colour:
            with pytest.raises(UserError, match=r"Bird_1.jpg in .* has changed since the build"):
                MultiCelebA(benchmark="waterbirds")[0]
        archive = shutil.make_archive("birds", "tar", "data")
        os.utime(archive, (0, colour))
        for source in (archive, "data"):
            cli("build", "--benchmark", "waterbirds", "--source", source)
            assert np.mean(MultiCelebA(benchmark="waterbirds")[0][0]) == colour


def test_a_tar_never_writes_outside_the_root(cli, tmp_path):
    miniatures.waterbirds(Path("data"))
    with tarfile.open("birds.tar", "w") as archive:
        archive.add("data")
        for name in ("../../../escaped.txt", str(tmp_path / "absolute.txt")):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/linked.txt"), io.BytesIO())
    before = contents(".")
    cli("build", "--benchmark", "waterbirds", "--source", "birds.tar")
    assert {path.suffix for path in contents(".").keys() - before.keys()} == {".zip", ".parquet"}


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_that_was_cut_short_is_refused(cli_error, form):
    miniatures.waterbirds(Path("data"))
    archive = Path(shutil.make_archive("birds", form, "data"))
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2 + 77])
    assert "is not a whole" in cli_error("build", "--benchmark", "waterbirds", "--source", archive)
    assert contents("home") == {}


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_a_label_file_past_the_limit_is_refused_unread(cli_error, monkeypatch, form):
    Path("data").mkdir()
    Path("data/metadata.csv").write_bytes(bytes(2 << 20))
    archive = shutil.make_archive("birds", form, "data")
    monkeypatch.setattr("multiceleba.sources.archives.MAX_LIST_BYTES", 1 << 20)
    monkeypatch.delattr(zipfile.ZipFile, "read")
    assert "over the limit of 1 MB" in cli_error("build", "--benchmark", "waterbirds", "--source", archive)


def test_a_moved_root_reads_its_own_images(tiny_copy, cli):
    source = shutil.copytree(tiny_copy, "old/downloads/celeba")
    cli("build", "--root", "old", "--source", source, "--name", "tiny", "--guiding", "0.6")
    Path("old").rename("new")
    assert MultiCelebA("new", benchmark="tiny")[0][0].size == (178, 218)


def test_a_folder_is_filled_through_a_link_and_a_killed_writers_remains_go():
    remains = Path("scratch/.out.0123abcd.tmp/images")
    for folder in (remains, Path("scratch/out")):
        folder.mkdir(parents=True)
    os.utime(remains.parent, (0, 0))
    Path("link").symlink_to("scratch/out", target_is_directory=True)
    with new_folder(Path("link")) as draft:
        (draft / "file").touch()
    assert sorted(Path("scratch").rglob("*")) == [Path("scratch/out"), Path("scratch/out/file")]
