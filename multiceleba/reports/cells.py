"""What a build prints: the cells and their sizes."""

import numpy as np

from multiceleba._util.errors import counted
from multiceleba._util.text import paragraphs, printable, table
from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.guiding import guiding_note
from multiceleba.benchmark.splits import SPLITS

_TINY = 20


def format_cells(benchmark: Benchmark) -> str:
    record, grouping = benchmark.record, benchmark.grouping()
    splits = {name: benchmark.split(name) for name in SPLITS}
    sizes = {name: split.cell_sizes for name, split in splits.items()}
    totals = [len(split) for split in splits.values()]
    full = splits["train"].full_cell_sizes
    if record.partial:
        sizes["train if complete"] = full
        totals.append(len(benchmark.full_rows("train")))
    rows: list[list[object]] = [
        [grouping.group_of(cell), grouping.meaning(cell), *(int(column[cell]) for column in sizes.values())]
        for cell in range(grouping.num_cells)
    ]
    unlabelled = [total - int(column.sum()) for total, column in zip(totals, sizes.values(), strict=True)]
    if any(unlabelled):
        rows.append(["none", "a bias label is unknown", *unlabelled])
    rows.append(["all", "", *totals])
    by_group = np.bincount(grouping.cell_groups, full, len(grouping.group_names))
    shares = ", ".join(
        f"{name} {by_group[~conflicts].sum() / full.sum():.1%}"
        for name, conflicts in zip(grouping.bias_names, grouping.conflicts.T, strict=True)
        if full.any()
    )
    tiny = (sizes["train"] > 0) & (sizes["train"] < _TINY)
    warnings = [
        f"{counted(len(cells), f'{split} cell')} {state}: "
        + "; ".join(map(grouping.describe, cells[:4].tolist()))
        + ("; ..." if len(cells) > 4 else ".")
        for name, split, state, cells in [
            ("train", "training", "with no image", np.flatnonzero(sizes["train"] == 0)),
            ("train", "training", f"with under {_TINY} images", np.flatnonzero(tiny)),
            ("val", "validation", "with no image", np.flatnonzero(sizes["val"] == 0)),
            ("test", "test", "with no image", np.flatnonzero(sizes["test"] == 0)),
        ]
        if len(cells) and sizes[name].any()
    ]
    if absent := grouping.num_absent:
        warnings.append(f"No split has {counted(absent, 'combination')}, such as {next(grouping.absent())}.")
    warnings += filter(None, [guiding_note(grouping.biases)])
    lacking = "No training image has all its bias labels." if grouping.biases else "It has no bias labels."
    biases = f"Guiding share: {shares}." if shares else lacking
    return paragraphs(
        printable(f"{record.title}: predict {record.target.name}. {biases}"),
        "\n".join(map(printable, warnings)),
        table(["group", "cell (G: guiding, C: conflicting)", *sizes], rows, numbers=range(2, 6)),
    )
