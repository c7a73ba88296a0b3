"""What a build prints: the cells and their sizes."""

import numpy as np

from multiceleba._util.errors import counted
from multiceleba._util.text import paragraphs, printable, table
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.splits import SPLITS

_TINY = 20


def format_cells(benchmark: Benchmark) -> str:
    record, grouping = benchmark.record, benchmark.grouping()
    sizes = {name: benchmark.split(name).cell_sizes for name in SPLITS}
    full = benchmark.split("train").full_cell_sizes
    if record.partial:
        sizes["train if complete"] = full
    rows: list[list[object]] = [
        [grouping.group_of(cell), grouping.meaning(cell), *(int(column[cell]) for column in sizes.values())]
        for cell in range(grouping.num_cells)
    ]
    rows.append(["all", "", *(int(column.sum()) for column in sizes.values())])
    by_group = np.bincount(grouping.cell_groups, full, len(grouping.group_names))
    shares = ", ".join(
        f"{name} {by_group[~conflicts].sum() / full.sum():.1%}"
        for name, conflicts in zip(grouping.bias_names, grouping.conflicts.T, strict=True)
    )
    tiny = (sizes["train"] > 0) & (sizes["train"] < _TINY)
    warnings = [
        f"{counted(len(cells), f'{split} cell')} {state}: {'; '.join(map(grouping.describe, cells[:4]))}"
        + ("; ..." if len(cells) > 4 else ".")
        for split, state, cells in [
            ("training", "with no image", np.flatnonzero(sizes["train"] == 0)),
            ("training", f"with under {_TINY} images", np.flatnonzero(tiny)),
            ("validation", "with no image", np.flatnonzero(sizes["val"] == 0)),
        ]
        if len(cells)
    ]
    biases = f"Guiding share: {shares}." if shares else "It has no bias labels."
    return paragraphs(
        printable(f"{record.title}: predict {record.target.name}. {biases}"),
        "\n".join(map(printable, warnings)),
        table(["group", "cell (G: guiding, C: conflicting)", *sizes], rows, numbers=range(2, 6)),
    )
