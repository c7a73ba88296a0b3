"""Where CelebA's files are downloaded from, and on what terms."""

import logging
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba.datasets.celeba.pictures import ZIP_SIZE
from multiceleba.sources.download import RemoteFile, fetch, from_mirror, is_fetched
from multiceleba.sources.hub import HubFile

log = logging.getLogger(__name__)

HOME_PAGE = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"
TERMS = f"""\
CelebA (Liu et al., 2015) is for non-commercial research only. Its images and anything derived from
them may not be exploited commercially, nor copied, published or distributed beyond one site of one
organisation. By using it you accept its terms: {HOME_PAGE}"""

_FILES = (  # name, bytes, SHA-256, Google Drive id
    ("list_attr_celeba.txt", 26_721_026,
     "f0e5da289d5ccf75ffe8811132694922b60f2af59256ed362afa03fefba324d0", "0B7EVK8r0v71pblRyaVFSWGxPY0U"),
    ("list_eval_partition.txt", 2_836_386,
     "fc955bcb3ef8fbdf7d5640d9a8693a8431b5f2ee291a5c1449a1549e7e073fe7", "0B7EVK8r0v71pY0NSMzRuSXJEVkk"),
    ("identity_CelebA.txt", 3_424_458,
     "c6143857c3e2630ac2da9f782e9c1232e5e59be993a9d44e8a7916c78a6158c0", "1_ee_0u7vcNLOfNLegJRHmolfH5ICW-XS"),
    ("img_align_celeba.zip", ZIP_SIZE,
     "46fb89443c578308acf364d7d379fe1b9efb793042c0af734b6112e4fd3a8c74", "0B7EVK8r0v71pZjFTYXZWM3FlRnM"),
)  # fmt: skip


def remote_files(mirror: str | None = None) -> list[RemoteFile]:
    """The official files with their built-in addresses, or with `mirror/<name>` alone."""
    return [from_mirror(_remote_file(*about), mirror) for about in _FILES]


def _remote_file(name: str, size: int, sha256: str, drive_id: str) -> RemoteFile:
    hub = HubFile("Yuehao/celeba", name, revision="35ebb31405e9da028409199a494f2e77eb10f253")
    urls = [hub.url, f"https://ftp.mi.fu-berlin.de/pub/cmb-data/celeba/{name}"]
    if name.endswith(".zip"):
        urls.append(f"https://s3.amazonaws.com/pytorch-tutorial-assets/{name}")
    return RemoteFile(name, size, sha256, tuple(urls), drive_id, hub)


def download(remotes: list[RemoteFile], folder: Path) -> Path:
    if not all(is_fetched(remote, folder) for remote in remotes):
        log.info("%s\nDownloading to %s", TERMS, folder)
    for remote in remotes:
        try:
            fetch(remote, folder)
        except UserError as error:
            raise UserError(
                f"{error}\nRun the command again to resume. Or get {', '.join(r.name for r in remotes)} "
                f"by hand from {HOME_PAGE}, put them in one folder, and pass it as --source."
            ) from None
    return folder
