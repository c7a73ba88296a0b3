"""Ranking a folder of entries, track by track, from their predictions."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Record
from multiceleba.board.entries import Entry, ranking_split, read_entry
from multiceleba.scoring.report import Report
from multiceleba.scoring.scores import Comparison


@dataclass(frozen=True)
class Standing:
    entry: Entry
    report: Report
    ties_with_leader: bool
    """Whether the leader's lead in the benchmark's metric may be luck. The 95% hold for the whole track."""


@dataclass(frozen=True)
class Leaderboard:
    record: Record
    tracks: dict[str, list[Standing]]
    """The tracks that have entries, each with its leader first."""
    refused: dict[str, str]
    """The reason for each entry that is not ranked."""


def default_folder(record: Record) -> Path:
    return Path("benchmarks", "leaderboard", record.folder_name)


def rank(folder: Path, benchmark: Benchmark) -> Leaderboard:
    entries, refused = [], {}
    for path in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
        try:
            entries.append(read_entry(path, benchmark))
        except Exception as error:  # Whatever a submitter's files do, the other entries are ranked.
            refused[path.name] = str(error)
    tracks = {}
    for papers_backbone, bias_labels in product((True, False), repeat=2):
        members = [
            entry
            for entry in entries
            if entry.description.uses(*benchmark.record.backbone) == papers_backbone
            and bool(entry.description.bias_labels) == bias_labels
        ]
        if members:
            papers = "The paper's backbone ({}, pretraining: {})".format(*benchmark.record.backbone)
            backbone = papers if papers_backbone else "Any other backbone"
            tracks[f"{backbone}, {'with' if bias_labels else 'without'} bias labels"] = _standings(
                members, benchmark
            )
    return Leaderboard(benchmark.record, tracks, refused)


def _standings(entries: list[Entry], benchmark: Benchmark) -> list[Standing]:
    compared = Comparison(ranking_split(benchmark), [entry.runs for entry in entries])
    reports = [compared.report(index) for index in range(len(entries))]
    metric = benchmark.record.metric
    leader, *others = sorted(range(len(entries)), key=lambda index: -reports[index][metric])
    pairs = math.comb(len(entries), 2)  # Luck helps to pick the leader, so any pair might have been compared.
    ties = {index: not compared.lead(leader, index, pairs)[metric].excludes_zero for index in others}
    return [Standing(entries[index], reports[index], ties.get(index, False)) for index in (leader, *others)]
