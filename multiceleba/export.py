"""`multiceleba export`"""

import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

from multiceleba._util import cli
from multiceleba._util.names import OFFICIAL
lazy from multiceleba._util.files import new_folder
lazy from multiceleba.benchmark import store
lazy from multiceleba.benchmark.benchmark import SPLITS

log = logging.getLogger("multiceleba.export")


def export(
    format: Literal["subpopbench", "imagefolder", "croissant", "sheet"],
    /,
    out: Annotated[Path | None, cli.option("DIR", "BENCHMARK-FORMAT")] = None,
    biases: cli.Biases = None,
    benchmark: cli.BenchmarkName = OFFICIAL,
    root: cli.Root = None,
) -> None:
    """Write a benchmark in another tool's format, or draw a sheet of example images from each cell.

    Args:
        format: SubpopBench's CSV, a folder for Hugging Face datasets, Croissant metadata, or pictures.
        out: A new folder to write to.
    """
    built = store.load(benchmark, root)
    record = built.record
    out = out or Path(f"{record.folder_name}-{format}")
    with new_folder(out) as draft:
        import_module(f"multiceleba.exports.{format}").write(
            [built.split(name, biases) for name in SPLITS], draft
        )
    print(f"Wrote {record.title} to {out}")
    if record.provenance.is_celeba:
        log.info("This holds CelebA's data, which its terms do not let you publish or pass on.")


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("export", export, arguments)


if __name__ == "__main__":
    main()
