"""Time and peak memory of every command and Python entry point, and every method's step against ERM's.

python -m benchmarks.everything

It needs no network or real data, 5 GB of disk, and a system with `wait4`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro
from tabulate import tabulate

CELEBA = (162_770, 19_867, 19_962)
SIZES = {"small": 0.01, "full": 1, "tenfold": 10}
"""Times CelebA's rows. The largest has no images."""

PREPARE = """
import sys, numpy as np, pandas as pd, pathlib
from benchmarks.generated import write_generated
sizes = tuple(map(int, sys.argv[2:]))
write_generated(pathlib.Path("copy"), sizes, with_images=sys.argv[1] == "True")
rng, ids = np.random.default_rng(0), pd.Series(range(1, sum(sizes) + 1)).map("{:06d}.jpg".format)
for seed in range(3):
    table = pd.DataFrame({"image_id": ids[-sizes[2]:], "prediction": rng.integers(2, size=sizes[2])})
    table.to_csv(f"{seed}.csv", index=False)
own = pd.DataFrame(rng.integers(2, size=(len(ids), 3)), columns=["target", "a", "b"])
own.assign(path=ids, split=np.repeat(range(3), sizes)).to_csv("own.csv", index=False)
"""
ON = "--benchmark x"
MLP = "--model mlp --resolution 32 --steps 100"
MLP_SETTINGS = "--set model=mlp resolution=32 steps=100"
USED = "--method m --bias-labels none --backbone b --pretraining p --resolution 1 --selection s --code c"
COMMANDS = [  # label, arguments, whether it needs images
    ("--help", "--help", False),
    ("train --help", "train --help", False),
    ("build --labels-only", "build --source copy --name x --guiding 0.8 --labels-only", False),
    ("build", "build --source copy --name x --guiding 0.8", True),
    ("build --table --labels-only", "build --table own.csv --biases a,b --labels-only", False),
    ("list", "list", False),
    ("analyze --no-probe", f"analyze --no-probe {ON}", False),
    ("analyze, MLP", f"analyze {MLP} {ON}", True),
    ("evaluate", f"evaluate 0.csv {ON}", False),
    ("leaderboard add", f"leaderboard add 0.csv 1.csv 2.csv --name e {USED} {ON}", False),
    ("leaderboard check", f"leaderboard check {ON}", False),
    ("leaderboard show", f"leaderboard show --out board.html {ON}", False),
    ("export subpopbench", f"export subpopbench {ON}", False),
    ("export croissant", f"export croissant {ON}", False),
    ("export imagefolder", f"export imagefolder {ON}", True),
    ("export sheet", f"export sheet {ON}", True),
    ("train, MLP", f"train --preset quick {MLP} --out run {ON}", True),
    ("sweep of that run", f"sweep --methods moo --preset quick --seeds 1 {ON} {MLP_SETTINGS}", True),
]
OPEN = "from multiceleba import MultiCelebA; test = MultiCelebA(split='test', benchmark='x')"
ENTRY_POINTS = [  # label, preparation, the statement that is timed, whether it needs images
    (
        "MultiCelebA().metadata",
        "from multiceleba import MultiCelebA",
        "MultiCelebA(benchmark='x').metadata",
        False,
    ),
    ("every test item", OPEN, "for _ in test: pass", True),
    ("test loader, first pass", f"{OPEN}; loader = test.loader()", "for _ in loader: pass", True),
    (
        "test loader, later pass",
        f"{OPEN}; loader = test.loader(); sum(1 for _ in loader)",
        "for _ in loader: pass",
        True,
    ),
    (".evaluate()", OPEN, "test.evaluate([0] * len(test))", False),
    (
        "WildsDataset()",
        "from multiceleba.loading.wilds import WildsDataset",
        "WildsDataset(benchmark='x')",
        False,
    ),
    ("load_model()", "from reference_training import load_model", "load_model('run')", True),
]
PAPER_STEPS = """
from itertools import islice
from benchmarks.method_speed import started
method = started("moo", "paper", benchmark="x", precision="{}")
for step, rows in enumerate(islice(method.sampler()(np.random.default_rng(0)), 2)):
    method.step(method.data.batch(rows, step))
method.context.val.outputs(method.model, rows=np.arange(len(method.context.val))[:512])
"""


def run(folder, checkout, *arguments):
    """A child's wall time, peak memory and output. This process stays small, since its memory would count."""
    environment = os.environ | {"MULTICELEBA_HOME": str(folder), "PYTHONPATH": str(checkout)}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    if child.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{printed}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, printed


def measure(checkout, factor, large_steps):
    """Each job's label, seconds and megabytes."""

    def command(arguments):
        return run(folder, checkout, "-m", "multiceleba", *arguments.split())[:2]

    def statement(preparation, timed):
        script = f"from time import time\n{preparation}\nstart = time()\n{timed}\nprint(time() - start)"
        _, megabytes, printed = run(folder, checkout, "-c", script)
        return float(printed.split()[-1]), megabytes

    has_images = factor <= 1
    with tempfile.TemporaryDirectory() as folder:
        run(folder, checkout, "-c", PREPARE, str(has_images), *(str(round(factor * n)) for n in CELEBA))
        for label, arguments, needs_images in COMMANDS:
            if has_images or not needs_images:
                yield label, *command(arguments)
        for label, preparation, timed, needs_images in ENTRY_POINTS:
            if has_images or not needs_images:
                yield label, *statement(preparation, timed)
        if factor < 1 and large_steps:
            yield "demo", *command("demo")
        for precision in ("bfloat16", "float32") if factor == 1 and large_steps else ():
            steps = statement("import numpy as np", PAPER_STEPS.format(precision))
            yield f"two steps of MOO's paper preset, {precision}", *steps


def main(
    sizes: tuple[str, ...] = tuple(SIZES), methods: bool = True, against: Path | None = None, passes: int = 1
):
    """
    Args:
        against: Another checkout. Each job then runs in both, by turns, and the table adds our time over its.
        passes: Keep each job's best of this many. The demo and the paper's steps run once.
    """
    checkouts, rows = [Path(__file__).parents[1], *([against.absolute()] if against else [])], {}
    for size in sizes:
        best = {}
        for number in range(passes):
            turn = -1 if number % 2 else 1  # The one that runs second finds warm memory.
            jobs = (measure(checkout, SIZES[size], number == 0) for checkout in checkouts[::turn])
            for results in (in_turn[::turn] for in_turn in zip(*jobs, strict=True)):
                print(size, *results, file=sys.stderr)
                best[results[0][0]] = list(map(min, results, best.get(results[0][0], results), strict=True))
        for label, ((_, seconds, megabytes), *others) in best.items():
            ratios = "".join(f", {seconds / other[1]:.2f}x" for other in others)
            rows.setdefault(label, {"job": label})[size] = f"{seconds:.2f} s, {megabytes:,.0f} MB{ratios}"
    print(tabulate(list(rows.values()), "keys", "github"), end="\n\n", flush=True)
    if methods:
        subprocess.run([sys.executable, "-m", "benchmarks.method_speed"], check=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
