"""Where entries lie: a user's own under the current folder, and those that ship with the package."""

import logging
from pathlib import Path

from multiceleba._util.errors import UserError
from multiceleba._util.names import OFFICIAL, fold
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.record import Record
from multiceleba.board.entries import Entry, is_entry, read_description, read_entry
from multiceleba.board.tracks import PAPERS, track_of

log = logging.getLogger(__name__)
SHIPPED = Path(__file__).with_name("shipped")


def default_folder(record: Record) -> Path:
    return Path("benchmarks", "leaderboard", record.folder_name)


def entries_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def shipped_for(record: Record) -> list[Path]:
    """Those made on the same images, labels and biases, whatever this copy of the benchmark is called."""
    described = {path: read_description(path) for board in entries_in(SHIPPED) for path in entries_in(board)}
    return [
        path
        for path, description in described.items()
        if description.fingerprint == record.fingerprint and description.is_scored_as(record)
    ]


def names_entry(path: Path) -> bool:
    """An entry's folder, or a bare word that is no file."""
    return is_entry(path) or not (path.exists() or path.suffix or len(path.parts) > 1)


def find_entry(name: Path, split: Split) -> Entry:
    """From an entry's folder, or else your own entry of this name, or a shipped one's name or method."""
    record = split.benchmark.record
    if not is_entry(name):
        own = default_folder(record) / name
        name = own if is_entry(own) else _shipped_named(str(name), record)
        log.info("Using the entry in %s", name)
    if split.name != "test":
        raise UserError(f"The entry {name.name} has only test predictions, so leave out --split.")
    try:
        return read_entry(name, split.benchmark)
    except UserError as error:
        raise UserError(f"Cannot use the entry {name}. {error}") from None


def _shipped_named(name: str, record: Record) -> Path:
    described = {path: read_description(path) for path in shipped_for(record)}
    if not described:
        sample = " Those of MultiCelebA are for its sample: `multiceleba build --ids sample`."
        raise UserError(
            f"{name} does not exist, and no entry is shipped for {record.title}."
            + (sample if record.name == OFFICIAL else "")
        )
    of_method = [path for path, description in described.items() if fold(description.method) == fold(name)]
    found = (
        [path for path in described if fold(path.name) == fold(name)]
        or [path for path in of_method if track_of(described[path], record).network == PAPERS]
        or of_method
    )
    if len(found) == 1:
        return found[0]
    problem = "fits several shipped entries" if found else "is neither a file nor a shipped entry"
    raise UserError(f"{name} {problem}. Name one of: {', '.join(path.name for path in found or described)}.")
