"""Hide most bias labels of a built benchmark: `python -m benchmarks.few_labels`.

Training keeps none, validation keeps those of a random draw, and test keeps all. The images stay the same,
and a partial benchmark's are still drawn in the full one's proportions, so the problem is no easier.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.splits import TEST, TRAIN, VAL
from multiceleba.reports.cells import format_cells


def with_few_labels(source: Benchmark, labelled: int, seed: int) -> Benchmark:
    table, biases = source.table.assign(frequency=1.0), source.grouping().biases
    table.loc[table["available"] & (table["split"] == TRAIN), "frequency"] = source.split("train").frequency
    val = np.flatnonzero(table["available"] & (table["split"] == VAL))
    is_kept = (table["split"] == TEST).to_numpy(copy=True)
    is_kept[np.random.RandomState(seed).permutation(val)[:labelled]] = True
    table = table.drop(columns=[a.column for a in source.record.attributes if a not in biases])
    table.loc[~is_kept, [bias.column for bias in biases]] = UNKNOWN
    # The guiding values stay, so that the groups mean what they do in the source.
    name = f"{source.record.name}-{labelled}-labels"
    record = replace(source.record, name=name, attributes=biases, bias_sets=(source.record.biases,))
    return Benchmark.assemble(record, table)


def main(
    benchmark: str = "multiceleba", labelled: int = 500, seed: int = 0, root: Path | None = None
) -> None:
    """Store it beside the source, as BENCHMARK-500-labels."""
    made = with_few_labels(store.load(benchmark, root), labelled, seed)
    store.save(made, root)
    print(format_cells(made))


if __name__ == "__main__":
    tyro.cli(main)
