"""`multiceleba list`"""

from collections.abc import Sequence
from typing import get_args

from multiceleba import cli

_DATA_SETS = (
    ("multiceleba", "the paper's split of CelebA", "multiceleba build"),
    (
        "a custom split",
        "any CelebA target, biases and shares",
        "multiceleba build --target T --biases A,B --guiding P",
    ),
    ("your own", "a table of paths and labels", "multiceleba build --table FILE --biases A,B"),
)


def show(benchmark: cli.BenchmarkName | None = None, root: cli.Root = None) -> None:
    """Show the built benchmarks, the data sets and the methods. With --benchmark, show that one's cells."""
    from multiceleba.benchmark import store
    from multiceleba.files import resolve_root
    from multiceleba.reports.cells import format_cells
    from multiceleba.reports.text import paragraphs, table
    from reference_training import methods

    if benchmark:
        print(format_cells(store.load(benchmark, root)))
        return
    built = [
        [
            r.title,
            r.target.name,
            ",".join(r.biases),
            r.images.path if r.images else "labels only",
            r.fingerprint[:12],
        ]
        for r in store.records(root)
    ]
    print(
        paragraphs(
            f"Built in {resolve_root(root)}:" + ("" if built else " nothing yet."),
            table(["benchmark", "target", "biases", "images", "fingerprint"], built) if built else "",
            table(["data set", "what it is", "how to build it"], _DATA_SETS),
            table(["method", "what it does"], methods.summaries().items()),
            f"Weight rules (--method moo --rule NAME): {', '.join(get_args(methods.WeightRule))}",
        )
    )


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("list", show, arguments)


if __name__ == "__main__":
    main()
