"""What a researcher waits for, as whole processes, here and in another checkout.

python -m benchmarks.preset_speed --against CHECKOUT --data FOLDER [--only full sample table-4]

full     `quick` at MultiCelebA's full size, on generated images and from random weights, which cost the same.
sample   `sprint` and `features` against `quick`, on a copy of CelebA in FOLDER/celeba.
table-4  The sweep of Multi-Color MNIST's Table 4, from FOLDER/MNIST.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

import tyro

from benchmarks.everything import run
from benchmarks.generated import FULL_SIZES

Part = Literal["full", "sample", "table-4"]
HERE = Path(__file__).resolve().parents[1]
WRITE = f"import pathlib, benchmarks.generated as g; g.write_generated(pathlib.Path('copy'), {FULL_SIZES})"
DIGITS = "--benchmark multi-color-mnist"


def timer(checkout: Path, root: Path) -> Callable[..., float]:
    """Each checkout has its own root, since each builds in its own format."""
    root.mkdir()

    def seconds(command, *paths):
        taken, megabytes, _ = run(root, checkout, "-m", "multiceleba", *command.split(), *map(str, paths))
        print(f"  {root.name:6}{taken:7,.1f} s{megabytes:7,.0f} MB  {command}", flush=True)
        return taken

    return seconds


def speed_up(here, there, command):
    return there(command) / here(command)


def full(here, there, folder):
    run(folder, HERE, "-c", WRITE)
    for checkout in (here, there):
        checkout("build --source ../copy --name x --guiding 0.5")
    command = "train --method recommended --preset quick --no-pretrained --benchmark x"
    print(f"quick at full size: {speed_up(here, there, command):.2f}x")


def sample(here, there, data):
    for checkout in (here, there):
        checkout("build --partial --source", data / "celeba")
    quick = there("train --method recommended --preset quick")
    print(f"sprint: {here('train --method recommended --preset sprint') / quick:.3f} of quick's time")
    frozen = there("train --method erm --preset quick --frozen 1")
    _, *further = (here(f"train --method erm --preset features --seed {seed}") for seed in range(4))
    print(f"a further run on features, the median of three: {frozen / sorted(further)[1]:.1f}x --frozen 1")
    table = here("sweep --table 1 --preset features --trials 8")
    print(f"Table 1 on features: {table / quick:.2f} of quick's time")


def table_4(here, there, data, seeds):
    for checkout in (here, there):
        checkout(f"build {DIGITS} --source", data / "MNIST")
    print(f"Table 4: {speed_up(here, there, f'sweep --table 4 {DIGITS} --seeds {seeds}'):.2f}x")


def main(against: Path, data: Path, only: tuple[Part, ...] = get_args(Part), seeds: int = 3):
    """
    Args:
        against: The other checkout.
        data: A folder with celeba/ and MNIST/.
        seeds: For each method of Table 4.
    """
    with tempfile.TemporaryDirectory() as folder:
        both = timer(HERE, Path(folder, "here")), timer(against.resolve(), Path(folder, "there"))
        parts = {
            "full": lambda: full(*both, folder),
            "sample": lambda: sample(*both, data.resolve()),
            "table-4": lambda: table_4(*both, data.resolve(), seeds),
        }
        for name in only:
            parts[name]()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
