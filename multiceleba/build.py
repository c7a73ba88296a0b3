"""`multiceleba build`"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from multiceleba import cli
from multiceleba.errors import UserError
from multiceleba.names import OFFICIAL, listed

log = logging.getLogger("multiceleba.build")


def build(
    biases: Annotated[str | None, arg(metavar="A,B", help_behavior_hint="(default: gender,age)")] = None,
    source: Path | None = None,
    mirror: Annotated[str | None, arg(metavar="URL")] = None,
    labels_only: bool = False,
    partial: bool = False,
    ids: Annotated[Path | None, arg(metavar="FILE")] = None,
    analyze: bool = False,
    target: Annotated[
        str | None, arg(metavar="NAME", help_behavior_hint="(default: High_Cheekbones)")
    ] = None,
    guiding: Annotated[str | None, arg(metavar="P,Q")] = None,
    seed: int | None = None,
    table: Annotated[Path | None, arg(metavar="FILE")] = None,
    name: Annotated[str | None, arg(metavar="NAME", aliases=["--benchmark"])] = None,
    root: cli.Root = None,
) -> None:
    """Build MultiCelebA from CelebA, which is downloaded unless you have a copy.

    Args:
        biases: gender, age, mouth, smiling or any attribute. Young=1 sets the value that guides class 1.
        source: A copy of CelebA on disk, zipped or not. With --table, the folder its paths start from.
        mirror: Download from URL/<file name> in place of the built-in addresses.
        labels_only: Leave out the images. That is enough for scoring.
        partial: Build from the images at hand, even if some are missing.
        ids: Build a partial benchmark from just the images listed in this file.
        analyze: Then train the preference probe, as `multiceleba analyze` does.
        target: Custom split: the attribute to predict.
        guiding: Custom split: the guiding share, such as 0.953, for all biases or for each.
        seed: Custom split: draw each cell's images at random, not the first by name.
        table: Build from your own table of image path, split, target and bias columns.
        name: The name to store it under. A custom split's default is made from its recipe.
    """
    from multiceleba import analyze as analyze_command
    from multiceleba.benchmark import store
    from multiceleba.datasets import celeba, own_table
    from multiceleba.datasets.recipe import Recipe
    from multiceleba.files import resolve_root
    from multiceleba.reports.cells import format_cells
    from multiceleba.reports.shortcuts import format_screen
    from multiceleba.shortcuts.screen import screen

    if analyze and labels_only:
        raise UserError("--analyze trains on the images, so it cannot go with --labels-only.")
    source = source and source.expanduser()
    recipe = Recipe(biases, target, _shares(guiding), seed, name, source, mirror, labels_only, partial, ids)
    home = resolve_root(root)
    benchmark = own_table.build(table, recipe, home) if table else celeba.build(recipe, home)
    built = benchmark.record.name
    replaced = store.path_of(built, root).exists()
    path = store.save(store.with_known_images(benchmark, root), root)
    log.info("%s %s", "Replaced" if replaced else "Saved", path)
    print(format_cells(benchmark), format_screen(screen(benchmark.split("train"))), sep="\n\n")
    if analyze:
        print()
        analyze_command.analyze(benchmark=built, root=root)
    else:
        options = ([] if built == OFFICIAL else ["--benchmark", built]) + (
            ["--root", str(root)] if root else []
        )
        needs = " (it needs a build with images)" if labels_only else ""
        print(f"\nTo see whether a network prefers them{needs}: {cli.command_line('analyze', *options)}")


def _shares(text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, listed(text) or [text]))
    except ValueError:
        raise UserError(f"--guiding takes fractions such as 0.953 or 0.95,0.9, not {text!r}.") from None


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("build", build, arguments)


if __name__ == "__main__":
    main()
