"""Zips and tars. Nothing is ever unpacked to a path that an archive chose."""

import hashlib
import tarfile
import zipfile
import zlib
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba._util.files import check_size, new_file

MAX_LIST_BYTES = 512 << 20
"""The size limit of a data set's label files."""
MAX_TAR_BYTES = 32 << 30
"""The size limit of a tar's contents."""


def zip_members(path: Path) -> dict[str, zipfile.ZipInfo]:
    """Its files by name, with slashes even if it was made on Windows."""
    with _open_zip(path) as archive:
        named = ((m.filename.replace("\\", "/").removeprefix("./"), m) for m in archive.infolist())
        return {name: member for name, member in named if not name.endswith("/")}


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            what = "cut short or damaged" if file.read(2) == b"PK" else "a web page or another kind of file"
        raise UserError(f"{path} is not a whole zip: it is {what}. Download it again.") from None


def extract(archive: Path, member: zipfile.ZipInfo) -> bytes:
    """A member's bytes. One that unpacks to more than the limit is refused unread."""
    check_size(member.file_size, MAX_LIST_BYTES, f"{member.filename} in {archive}")
    try:
        with _open_zip(archive) as opened:
            return opened.read(member)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{member.filename} in {archive} is damaged: {error}") from error
    except RuntimeError:
        raise UserError(f"{archive} has a password or an unusual compression. Unpack it.") from None


def tar_as_zip(path: Path, folder: Path) -> Path:
    """A tar cannot be read in place. Its names only ever become a zip's names, so none can lead elsewhere."""
    status = path.stat()
    mark = hashlib.sha256(f"{path}{status.st_size}{status.st_mtime_ns}".encode()).hexdigest()[:8]
    target = folder / f"{path.name.partition('.')[0]}-{mark}.zip"
    if target.exists():
        return target
    try:
        with (
            new_file(target) as file,
            zipfile.ZipFile(file, "w") as copy,
            tarfile.open(path, "r|*") as archive,
        ):
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    check_size(member.size, MAX_LIST_BYTES, f"{member.name} in {path}")
                    check_size(file.tell() + member.size, MAX_TAR_BYTES, path)
                    copy.writestr(zipfile.ZipInfo(member.name), content.read())
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole tar file ({error}). Download it again.") from None
    return target
