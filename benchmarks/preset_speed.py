"""The `quick` preset at MultiCelebA's full size, as a whole process, on generated images.

python -m benchmarks.preset_speed [--against ANOTHER_CHECKOUT]

It needs no network or real data. The weights start at random, which costs the same.
"""

import tempfile
from pathlib import Path

import tyro

from benchmarks.everything import run
from benchmarks.generated import FULL_SIZES

BUILD = "build --source ../copy --name x --guiding 0.5"
WRITE = "import pathlib, benchmarks.generated as g; g.write_generated(pathlib.Path('copy'), {})"


def main(
    against: Path | None = None, method: str = "recommended", steps: int | None = None, share: float = 1
):
    """
    Args:
        against: Another checkout, which builds and trains on the same images after this one.
        steps: In place of the preset's, for a first try.
        share: Of each split's images, for a first try.
    """
    here, sizes, times = Path(__file__).parents[1], tuple(round(share * size) for size in FULL_SIZES), []
    train = f"train --method {method} --preset quick --no-pretrained" + (f" --steps {steps}" if steps else "")
    with tempfile.TemporaryDirectory() as folder:
        run(folder, here, "-c", WRITE.format(sizes))
        for number, checkout in enumerate([here, *([against.absolute()] if against else [])]):
            (root := Path(folder, str(number))).mkdir()
            run(root, checkout, "-m", "multiceleba", *BUILD.split())
            seconds, megabytes, _ = run(
                root, checkout, "-m", "multiceleba", *train.split(), "--benchmark", "x"
            )
            print(f"{checkout}: {seconds:.0f} s, {megabytes:,.0f} MB", flush=True)
            times.append(seconds)
    if against:
        print(f"{times[1] / times[0]:.2f} times as fast")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
