"""`multiceleba build`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from multiceleba import cli
from multiceleba.errors import UserError
from multiceleba.names import OFFICIAL, listed


def build(
    benchmark: Annotated[str | None, arg(metavar="NAME", help_behavior_hint="(default: multiceleba)")] = None,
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
    fit: Annotated[Literal["crop", "pad", "stretch"] | None, arg(help_behavior_hint="(default: pad)")] = None,
    overlap: Annotated[Literal["drop", "keep"] | None, arg(help_behavior_hint="(default: refuse)")] = None,
    select_on_test: bool = False,
    name: Annotated[str | None, arg(metavar="NAME")] = None,
    replace: bool = False,
    root: cli.Root = None,
) -> None:
    """Build MultiCelebA or another benchmark. Its data is downloaded unless you have a copy.

    Args:
        benchmark: A data set from `multiceleba list`. For a custom split, the same as --name.
        biases: gender, age, mouth, smiling or any attribute. Young=1 sets the value that guides class 1.
        source: A copy of the data set on disk, zipped or not. With --table, the folder its paths start from.
        mirror: Download from URL/<file name> in place of the built-in addresses.
        labels_only: Leave out the images. That is enough for scoring.
        partial: Build from the images at hand, even if some are missing.
        ids: Build a partial benchmark from just the images listed in this file.
        analyze: Then train the preference probe, as `multiceleba analyze` does.
        target: Custom split: the attribute to predict.
        guiding: The guiding share, such as 0.953, for all biases or for each. For custom splits and digits.
        seed: Custom split: draw each cell's images at random, not the first by name.
        table: Build from your own table of image path, split, target and bias columns.
        fit: Your own data: make images square by keeping the centre, adding borders, or stretching.
        overlap: Your own data: drop a person or image in two splits from the earlier one, or keep it.
        select_on_test: Other data sets: validate on the test split, as some papers do. Reports say so.
        name: The name to store it under. The default is made from its recipe.
        replace: Replace a benchmark of that name even if it has more, such as images.
    """
    from multiceleba import analyze as analyze_command
    from multiceleba.datasets.building import build_and_save
    from multiceleba.datasets.recipe import Recipe
    from multiceleba.files import resolve_root
    from multiceleba.reports.cells import format_cells
    from multiceleba.reports.shortcuts import format_screen
    from multiceleba.reports.text import paragraphs
    from multiceleba.shortcuts.screen import screen

    if analyze and labels_only:
        raise UserError("--analyze trains on the images, so it cannot go with --labels-only.")
    if source and mirror:
        raise UserError("Give either --source, a copy on disk, or --mirror, an address to download from.")
    source = source and source.expanduser()
    recipe = Recipe(
        biases=biases,
        target=target,
        guiding=_shares(guiding),
        seed=seed,
        name=name,
        source=source,
        mirror=mirror,
        labels_only=labels_only,
        partial=partial,
        ids=ids,
        select_on_test=select_on_test,
        fit=fit,
        overlap=overlap,
        replace=replace,
    )
    built = build_and_save(benchmark, table, recipe, resolve_root(root))
    name = built.record.name
    print(paragraphs(format_cells(built), format_screen(screen(built.split("train")))))
    if analyze:
        print()
        analyze_command.analyze(benchmark=name, root=root)
    else:
        options = ["--benchmark", name] * (name != OFFICIAL) + ["--root", str(root)] * bool(root)
        # The other data sets' biases are known, and the probe's defaults are for photographs.
        command = "train" if built.record.data_set else "analyze"
        purpose = "train on it" if built.record.data_set else "see whether a network prefers them"
        needs = " (it needs a build with images)" * labels_only
        print(f"\nTo {purpose}{needs}: {cli.command_line(command, *options)}")


def _shares(text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, listed(text) or [text]))
    except ValueError:
        raise UserError(f"--guiding takes fractions such as 0.953 or 0.95,0.9, not {text!r}.") from None


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("build", build, arguments)


if __name__ == "__main__":
    main()
