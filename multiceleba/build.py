"""`multiceleba build`"""

from collections.abc import Sequence
from typing import Annotated

from tyro.conf import arg

from multiceleba._util import cli
from multiceleba._util.errors import UserError
from multiceleba._util.names import OFFICIAL
from multiceleba.datasets.request import BuildRequest
lazy from multiceleba import analyze as analyze_command
lazy from multiceleba._util.files import resolve_root
lazy from multiceleba._util.text import paragraphs
lazy from multiceleba.datasets.building import build_and_save
lazy from multiceleba.reports.cells import format_cells
lazy from multiceleba.reports.shortcuts import format_screen
lazy from multiceleba.shortcuts.screen import screen


def build(
    request: Annotated[BuildRequest, arg(name="")], analyze: cli.Flag = False, root: cli.Root = None
) -> None:
    """Make a benchmark: a stored table of images, classes and biases, which the other commands use.

    With no option it is MultiCelebA, downloaded unless --source names your copy of CelebA. A custom split is
    CelebA with another --target or --guiding. For your own data, give --table or --folder.

    Args:
        request: What to build.
        analyze: Then run `multiceleba analyze`, to see which biases a network prefers.
    """
    if analyze and request.labels_only:
        raise UserError("--analyze trains on the images, so it cannot go with --labels-only.")
    built = build_and_save(request, resolve_root(root))
    name = built.record.name
    print(paragraphs(format_cells(built), format_screen(screen(built.split("train")))))
    if analyze:
        print()
        analyze_command.analyze(benchmark=name, root=root)
        return
    options = [*(["--benchmark", name] if name != OFFICIAL else []), *(["--root", str(root)] if root else [])]
    # The other data sets' biases are known, and the probe's defaults are for photographs.
    is_probed = built.record.data_set in (None, OFFICIAL)
    purpose = "see whether a network prefers them" if is_probed else "train on it"
    needs = " (it needs a build with images)" if request.labels_only else ""
    print(f"\nTo {purpose}{needs}: {cli.command_line('analyze' if is_probed else 'train', *options)}")


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("build", build, arguments)


if __name__ == "__main__":
    main()
