"""Adding to a partly downloaded file from a web server."""

import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import requests
from requests.adapters import Retry
from tqdm import tqdm

from multiceleba._util.files import is_web_page
from multiceleba.sources.watch import PATIENCE_SECONDS, SourceFailed, Watch

CHUNK_BYTES = 1 << 16  # A cut connection loses the unfinished chunk.
_RETRIES = 3
_GZIP_START = b"\x1f\x8b"


class CannotResume(SourceFailed):
    """The server may still do if asked for the file from its first byte."""


class _Busy(SourceFailed):
    def __init__(self, response: requests.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason}")
        self.seconds = 1.0
        with suppress(Exception):  # It is missing, or neither a number nor a date.
            self.seconds = Retry().parse_retry_after(response.headers["Retry-After"])


def from_server(url: str, headers: dict[str, str], part: Path, start: int, size: int) -> None:
    """Fill `part` from byte `start`. A server that asks for a short wait gets it, a few times."""
    for retries_left in range(_RETRIES, -1, -1):
        watch = Watch(size, start)
        try:
            with part.open("ab") as file:  # Once it is closed, a transfer left behind cannot write.
                watch.run(partial(_transfer, url, headers, file, start, size, watch))
            return
        except _Busy as busy:
            if not retries_left or busy.seconds > PATIENCE_SECONDS:
                raise
            time.sleep(busy.seconds)


def _transfer(url: str, headers: dict[str, str], file: BinaryIO, start: int, size: int, watch: Watch) -> None:
    name = Path(file.name).stem
    headers = headers | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=PATIENCE_SECONDS) as response:
        if response.status_code == 429 or (response.status_code == 503 and "Retry-After" in response.headers):
            raise _Busy(response)
        if not response.ok:
            raise SourceFailed(f"HTTP {response.status_code} {response.reason}")
        chunks = _chunks(response, as_sent=start > 0 or name.endswith(".gz"), is_whole=not start)
        if is_web_page(first := next(chunks, b"")):
            raise SourceFailed("it sent a web page (a quota or sign-in page), not the file")
        if start and not _continues(response, start, size):
            raise CannotResume("it ignored the request to resume")
        received = file.truncate(start)
        with tqdm(desc=name, total=size, initial=start, unit="B", unit_scale=True) as progress:
            for chunk in chain([first], chunks):
                received += file.write(chunk)
                watch.report(received)
                progress.update(len(chunk))
    if received < size:
        raise SourceFailed(f"it stopped after {received:,} of {size:,} bytes")


def _continues(response: requests.Response, start: int, size: int) -> bool:
    """A range of another length than the file's is of a copy that was compressed for transport."""
    span = response.headers.get("Content-Range", "")
    return span.startswith(f"bytes {start}-") and span.endswith((f"/{size}", "/*"))


def _chunks(response: requests.Response, as_sent: bool, is_whole: bool) -> Iterator[bytes]:
    """Some servers label a .gz as gzip-encoded, and some compress it again. Its first bytes tell which."""
    chunks = iter(partial(response.raw.read, CHUNK_BYTES, decode_content=not as_sent), b"")
    first = next(chunks, b"")
    chunks = chain([first], chunks)
    if as_sent and is_whole and first.startswith(_GZIP_START) and "Content-Encoding" in response.headers:
        inner = _gunzipper().decompress(first, CHUNK_BYTES)
        if inner.startswith(_GZIP_START) or is_web_page(inner):
            return map(_gunzipper().decompress, chunks)
    return chunks


def _gunzipper() -> zlib._Decompress:
    return zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
