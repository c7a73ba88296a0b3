"""`multiceleba list`"""

from collections.abc import Sequence
from typing import Annotated, get_args

from multiceleba._util import cli
from multiceleba._util.names import OFFICIAL
lazy from multiceleba._util.files import resolve_root
lazy from multiceleba._util.text import paragraphs, table
lazy from multiceleba.benchmark import store
lazy from multiceleba.datasets import published
lazy from multiceleba.reports.cells import format_cells
lazy from reference_training import methods
lazy from reference_training.features.listing import kept_features

_CUSTOM = {
    "(a custom split)": "Any CelebA target, biases and shares: --target T --biases A,B --guiding P",
    "(your own)": "A table of paths and labels: --table FILE --biases A,B",
}


def show(benchmark: Annotated[str | None, cli.option("NAME")] = None, root: cli.Root = None) -> None:
    """Show what is built and cached, the data sets that can be built, and the methods.

    Args:
        benchmark: Show only this built benchmark, with the number of images in each cell.
    """
    if benchmark:
        print(format_cells(store.load(benchmark, root)))
        return
    built = [
        [
            r.title,
            r.target.name,
            ",".join(r.biases) or "not labelled",
            r.images.path if r.images else "labels only",
            r.fingerprint[:12],
        ]
        for r in store.records(root)
    ]
    features = [[str(kept.folder), f"{kept.size / 1e6:,.0f} MB"] for kept in kept_features(root)]
    summaries = published.summaries()
    data_sets = {OFFICIAL: summaries[OFFICIAL]} | summaries | _CUSTOM
    aliases = {alias: f"The same as {name}." for alias, name in methods.ALIASES.items()}
    print(
        paragraphs(
            f"Built in {resolve_root(root)}:" + ("" if built else " nothing yet."),
            table(["benchmark", "target", "biases", "images", "fingerprint"], built) if built else "",
            table(["cached features (safe to delete)", "on disk"], features, [1]) if features else "",
            table(["build --benchmark", "what it is"], data_sets.items()),
            table(["method", "what it does"], (methods.summaries() | aliases).items()),
            f"Weight rules (--method moo --rule NAME): {', '.join(get_args(methods.WeightRule))}",
        )
    )


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("list", show, arguments)


if __name__ == "__main__":
    main()
