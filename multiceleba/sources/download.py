"""Downloads that resume across runs, try every mirror, and get their name only once verified."""

import hashlib
import logging
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

import requests
from filelock import FileLock
from tqdm import tqdm

from multiceleba.errors import UserError
from multiceleba.tabular import is_web_page

log = logging.getLogger(__name__)
_CHUNK_BYTES = 1 << 16  # A cut connection loses the unfinished chunk.
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    sha256: str
    urls: tuple[str, ...]
    drive_id: str | None = None
    """Google Drive is tried after every address, since it is often over quota."""


def from_mirror(remote: RemoteFile, mirror: str | None) -> RemoteFile:
    """With `mirror/<name>` as its only address, if there is a mirror."""
    return replace(remote, urls=(f"{mirror.rstrip('/')}/{remote.name}",), drive_id=None) if mirror else remote


class _MirrorFailed(Exception):
    pass


class _CannotResume(_MirrorFailed):
    """The mirror may still do if asked for the file from its first byte."""


def fetch(remote: RemoteFile, folder: Path) -> Path:
    """Return the file's path in `folder`, downloading it unless it is there."""
    target = folder / remote.name
    if not is_fetched(remote, folder):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{remote.name}.lock"):
            if not is_fetched(remote, folder):  # Another process may have held the lock.
                _from_any_mirror(remote, folder / f"{remote.name}.part").replace(target)
    return target


def is_fetched(remote: RemoteFile, folder: Path) -> bool:
    target = folder / remote.name
    return target.is_file() and target.stat().st_size == remote.size


def _from_any_mirror(remote: RemoteFile, partial: Path) -> Path:
    reasons = []
    attempts = deque((url, True) for url in remote.urls)
    while attempts:
        url, resume = attempts.popleft()
        try:
            return _from_url(remote, url, partial, resume)
        except (_MirrorFailed, requests.RequestException) as error:
            reasons.append(f"{url}: {error}")
            log.info("%s; trying the next source", reasons[-1])
            if isinstance(error, _CannotResume):
                attempts.append((url, False))
    if remote.drive_id:
        try:
            return _from_drive(remote, partial)
        except Exception as error:  # gdown lets its HTTP client's and parser's errors through.
            reasons.append(f"Google Drive: {' '.join(str(error).split())}")
    raise UserError(f"Could not download {remote.name}:\n" + "\n".join(f"  {reason}" for reason in reasons))


def _from_url(remote: RemoteFile, url: str, partial: Path, resume: bool) -> Path:
    start = partial.stat().st_size if resume and partial.exists() else 0
    if start < remote.size:
        _stream(remote, url, partial, start)
    if _verify(remote, partial):
        return partial
    # After a resume the wrong bytes may be another mirror's.
    raise (_CannotResume if start else _MirrorFailed)("the file's SHA-256 is wrong")


def _stream(remote: RemoteFile, url: str, partial: Path, start: int) -> None:
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if not response.ok:
            raise _MirrorFailed(f"HTTP {response.status_code} {response.reason}")
        chunks = response.iter_content(_CHUNK_BYTES)
        chunk = next(chunks, b"")
        if is_web_page(chunk):
            raise _MirrorFailed("it sent a web page (a quota or sign-in page), not the file")
        if start and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise _CannotResume("it ignored the request to resume")
        progress = tqdm(desc=remote.name, total=remote.size, initial=start, unit="B", unit_scale=True)
        with partial.open("ab" if start else "wb") as file, progress:
            while chunk and file.tell() <= remote.size:
                progress.update(file.write(chunk))
                chunk = next(chunks, b"")
    if (received := partial.stat().st_size) < remote.size:
        raise _MirrorFailed(f"it stopped after {received:,} of {remote.size:,} bytes")


def _from_drive(remote: RemoteFile, partial: Path) -> Path:
    import gdown

    output = partial.with_suffix(".drive")  # gdown keeps its own partial file, and checks nothing.
    gdown.download(id=remote.drive_id, output=str(output), resume=True, use_cookies=False)
    if not _verify(remote, output):
        raise _MirrorFailed("the file's SHA-256 is wrong")
    partial.unlink(missing_ok=True)
    return output


def _verify(remote: RemoteFile, path: Path) -> bool:
    """Whether the file is right. A wrong one is removed."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    if digest.hexdigest() != remote.sha256:
        path.unlink()
    return path.exists()
