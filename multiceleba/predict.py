"""`multiceleba predict`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from multiceleba._util import cli
from multiceleba._util.errors import counted, printable
lazy from reference_training.runs.predict import predict as write_predictions


def predict(
    run: Annotated[Path, cli.option("RUN")],
    /,
    out: Annotated[Path, cli.option("FILE")],
    split: Annotated[str | None, cli.option("{train,val,test}", "test")] = None,
    benchmark: Annotated[str | None, cli.option("NAME", "the run's")] = None,
    images: Annotated[Path | None, cli.option("DIR")] = None,
    model: Annotated[str | None, cli.option("FILE.py:FUNCTION")] = None,
    overwrite: cli.Flag = False,
    device: cli.Device = None,
    root: cli.Root = None,
) -> None:
    """Apply a trained run to a split, to another benchmark, or to new images.

    Args:
        run: The run's folder.
        out: The CSV file to write, with each image's class and probabilities.
        split: The split to predict.
        benchmark: A built benchmark with the same class names.
        images: A folder, zip or tar of images, in place of a split.
        model: Only for a run on your own network: the function that it was trained with.
        overwrite: Replace the file if it exists.
    """
    table = write_predictions(
        run,
        out,
        split=split,
        benchmark=benchmark,
        images=images,
        root=root,
        device=device,
        model=model,
        overwrite=overwrite,
    )
    print(printable(f"Wrote the predictions for {counted(len(table), 'image')} to {out}."))


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("predict", predict, arguments)


if __name__ == "__main__":
    main()
