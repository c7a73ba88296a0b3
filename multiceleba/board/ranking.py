"""Ranking entries, track by track, from their predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Record
from multiceleba.board.entries import Entry, ranking_split, read_entry
from multiceleba.board.tracks import TRACKS, Track, track_of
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
    tracks: dict[Track, list[Standing]]
    """The tracks that have entries, each with its leader first."""
    refused: dict[str, str]
    """The reason for each entry that is not ranked."""

    @property
    def standings(self) -> list[Standing]:
        return [standing for track in self.tracks.values() for standing in track]


def rank(own: Sequence[Path], shipped: Sequence[Path], benchmark: Benchmark) -> Leaderboard:
    """Both are lists of entries' folders. A user's copy of a shipped entry stands in its place."""
    entries: list[Entry] = []
    refused = {}
    for path, is_shipped in (*product(own, [False]), *product(shipped, [True])):
        try:
            entry = replace(read_entry(path, benchmark), is_shipped=is_shipped)
        except Exception as error:  # Whatever a submitter's files do, the other entries are ranked.
            refused[str(path) if is_shipped else path.name] = str(error)
            continue
        if not (is_shipped and any(np.array_equal(entry.runs, e.runs) for e in entries if not e.is_shipped)):
            entries.append(entry)
    members = {t: [e for e in entries if track_of(e.description, benchmark.record) == t] for t in TRACKS}
    tracks = {track: _standings(found, benchmark) for track, found in members.items() if found}
    return Leaderboard(benchmark.record, tracks, refused)


def _standings(entries: list[Entry], benchmark: Benchmark) -> list[Standing]:
    compared = Comparison(ranking_split(benchmark), [entry.runs for entry in entries])
    reports = [compared.report(index) for index in range(len(entries))]
    metric = benchmark.record.metric
    leader, *others = sorted(range(len(entries)), key=lambda index: -reports[index][metric])
    pairs = math.comb(len(entries), 2)  # Luck helps to pick the leader, so any pair might have been compared.
    ties = {index: not compared.lead(leader, index, pairs)[metric].excludes_zero for index in others}
    return [Standing(entries[index], reports[index], ties.get(index, False)) for index in (leader, *others)]
