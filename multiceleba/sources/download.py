"""Downloads that resume across runs, try every mirror, and get their name only once verified."""

import glob
import logging
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

lazy import gdown

from multiceleba._util.errors import UserError
from multiceleba._util.files import sha256_of
from multiceleba._util.locks import lock
from multiceleba.sources.hub import HubFile, from_hub, is_offline, recover_part
from multiceleba.sources.mirrors import CannotResume, from_server
from multiceleba.sources.watch import SourceFailed, Watch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    sha256: str
    urls: tuple[str, ...]
    drive_id: str | None = None
    """Google Drive is tried after every address, since it is often over quota."""
    hub: HubFile | None = None
    """What one of `urls` stands for. Only that address is given the user's token."""
    is_built_in: bool = False
    """The user did not name these sources, so offline mode leaves them alone."""


def from_mirror(remote: RemoteFile, mirror: str | None) -> RemoteFile:
    """With `mirror/<name>` as its only address if there is a mirror, and else with its built-in ones."""
    if not mirror:
        return replace(remote, is_built_in=True)
    return RemoteFile(remote.name, remote.size, remote.sha256, (f"{mirror.rstrip('/')}/{remote.name}",))


def fetch(remote: RemoteFile, folder: Path) -> Path:
    """Return the file's path in `folder`, downloading it unless it is there."""
    target = folder / remote.name
    if not is_fetched(remote, folder):
        if remote.is_built_in and is_offline():
            raise UserError(
                f"{remote.name} is not in {folder}, and Hugging Face's offline mode is on. "
                "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE, or give --source or --mirror."
            )
        folder.mkdir(parents=True, exist_ok=True)
        with lock(folder / f".{remote.name}.lock"):
            if not is_fetched(remote, folder):  # Another process may have held the lock.
                _from_any_mirror(remote, folder / f"{remote.name}.part").replace(target)
                for leftover in folder.glob(f"{glob.escape(remote.name)}.drive*"):
                    leftover.unlink()
    return target


def is_fetched(remote: RemoteFile, folder: Path) -> bool:
    target = folder / remote.name
    return target.is_file() and target.stat().st_size == remote.size


def _from_any_mirror(remote: RemoteFile, part: Path) -> Path:
    recover_part(part)
    reasons = []
    attempts = deque((url, True) for url in remote.urls)
    while attempts:
        url, resume = attempts.popleft()
        try:
            return _from_url(remote, url, part, resume)
        except SourceFailed as error:
            reasons.append(f"{url}: {error}")
            log.info("%s; trying the next source", reasons[-1])
            if isinstance(error, CannotResume):
                attempts.append((url, False))
    if remote.drive_id:
        try:
            return _from_drive(remote, part)
        except SourceFailed as error:
            reasons.append(f"Google Drive: {error}")
    raise UserError(f"Could not download {remote.name}:\n" + "\n".join(f"  {reason}" for reason in reasons))


def _from_url(remote: RemoteFile, url: str, part: Path, resume: bool) -> Path:
    held = part.stat().st_size if resume and part.exists() else 0
    start = held if held <= remote.size else 0
    if start < remote.size:
        if remote.hub and url == remote.hub.url:
            from_hub(remote.hub, part, start, remote.size)
        else:
            from_server(url, {}, part, start, remote.size)
    if _verify(remote, part):
        return part
    # After a resume the wrong bytes may be another mirror's.
    raise (CannotResume if start else SourceFailed)("the file's SHA-256 is wrong")


def _from_drive(remote: RemoteFile, part: Path) -> Path:
    output = part.with_suffix(".drive")  # gdown keeps its own partial file, and checks nothing.
    watch = Watch(remote.size)
    watch.run(
        lambda: gdown.download(
            id=remote.drive_id,
            output=str(output),
            resume=True,
            use_cookies=False,
            progress=lambda received, _: watch.report(received),
            cancel=watch.is_over,
        )
    )
    if not _verify(remote, output):
        raise SourceFailed("the file's SHA-256 is wrong")
    part.unlink(missing_ok=True)
    return output


def _verify(remote: RemoteFile, path: Path) -> bool:
    """Whether the file is right. A wrong one is removed."""
    if sha256_of(path) != remote.sha256:
        path.unlink()
    return path.exists()
