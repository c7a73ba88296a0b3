"""A file on the Hugging Face Hub, fetched by the Hub's library, which is slow to import."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm
lazy from huggingface_hub import constants, hf_hub_download, hf_hub_url
lazy from huggingface_hub.utils import build_hf_headers

from multiceleba.sources.mirrors import CHUNK_BYTES, from_server
from multiceleba.sources.watch import Watch


def is_offline() -> bool:
    is_set_since_import = os.environ.get("HF_HUB_OFFLINE", "").upper() in constants.ENV_VARS_TRUE_VALUES
    return constants.HF_HUB_OFFLINE or is_set_since_import


@dataclass(frozen=True)
class HubFile:
    """The names are those of `hf_hub_download`."""

    repo_id: str
    filename: str
    revision: str
    repo_type: str = "dataset"
    endpoint: str | None = field(default_factory=lambda: os.getenv("HF_ENDPOINT", "").rstrip("/") or None)

    @property
    def url(self) -> str:
        return hf_hub_url(**vars(self))


def from_hub(file: HubFile, part: Path, start: int, size: int) -> None:
    """Fill `part` from byte `start`, and leave nothing in the Hub's cache."""
    if start:  # The library cannot resume.
        return from_server(file.url, build_hf_headers(), part, start, size)
    folder, watch = _folder(part), Watch(size)

    class Progress(tqdm):
        received = 0

        def update(self, n: Any = 1) -> None:
            if not self.received:
                _hold_unfinished(folder)
            self.received += n
            watch.report(self.received)
            super().update(n)

    try:
        with _in_small_ordered_chunks():
            watch.run(lambda: hf_hub_download(**vars(file), local_dir=folder, tqdm_class=Progress))
        (folder / file.filename).replace(part)
    finally:
        recover_part(part)


def recover_part(part: Path) -> None:
    """Keep what a failed or killed download from the Hub got, for any source to resume."""
    held = _folder(part) / "held"
    if held.exists() and held.stat().st_size > (part.stat().st_size if part.exists() else 0):
        shutil.copyfile(held, part)  # Not moved: a transfer that was left behind may still write to it.
    shutil.rmtree(_folder(part), ignore_errors=True)


def _folder(part: Path) -> Path:
    return part.with_name(f".{part.stem}.hub")


def _hold_unfinished(folder: Path) -> None:
    """The library deletes its unfinished file when it fails. A second name keeps the bytes."""
    with suppress(OSError):  # Some disks have no hard links.
        for unfinished in folder.rglob("*.incomplete"):
            (folder / "held").hardlink_to(unfinished)


@contextmanager
def _in_small_ordered_chunks() -> Iterator[None]:
    """With its chunks of 10 MB a slow line looks stalled, and what Xet leaves behind cannot be resumed."""
    before = constants.DOWNLOAD_CHUNK_SIZE, constants.HF_HUB_DISABLE_XET
    constants.DOWNLOAD_CHUNK_SIZE, constants.HF_HUB_DISABLE_XET = CHUNK_BYTES, True
    try:
        yield
    finally:
        constants.DOWNLOAD_CHUNK_SIZE, constants.HF_HUB_DISABLE_XET = before
