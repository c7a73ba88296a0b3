"""Building, opening, loading and scoring, each against its usual alternative in the same run.

python -m benchmarks.data_speed FOLDER_OF_CELEBA
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tyro

from multiceleba import MultiCelebA
from multiceleba.predictions.writing import predictions_csv

BATCH_SIZES = (64, 512)
FAIRLEARN_RESAMPLES = 1000


def seconds(job, repeats=5):
    """The median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def python(*arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


def building(source, root):
    # A child's peak memory starts at its parent's, so this comes before anything large is imported.
    script = "import resource, multiceleba.build as b; b.main(); print(resource.getrusage(0).ru_maxrss)"
    printed, options = [], ("--source", source, "--partial", "--root", root / "images")
    took = seconds(lambda: printed.append(python("-c", script, *options)), repeats=3)
    megabytes = int(printed[-1].split()[-1]) * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"build: {took:.1f} s, {megabytes:.0f} MB at most")
    python("-m", "multiceleba.build", "--source", source, "--labels-only", "--root", root)


def opening(source, root):
    from torchvision.datasets import CelebA

    def parse_lists():
        place = SimpleNamespace(root=source, base_folder="")
        for name, header in [
            ("list_eval_partition.txt", None),
            ("identity_CelebA.txt", None),
            ("list_attr_celeba.txt", 1),
        ]:
            CelebA._load_csv(place, name, header)

    theirs, ours = seconds(parse_lists, repeats=3), seconds(lambda: MultiCelebA(root).metadata)
    print(f"open a split: {ours:.3f} s; torchvision's three lists {theirs:.1f} s; {theirs / ours:.0f}x")


def scoring(root):
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import accuracy_score

    test = MultiCelebA(root, "test")
    truth, cells = test._split.targets, test._split.cells
    predicted = np.where(np.random.default_rng(0).random(len(test)) < 0.8, truth, 1 - truth)
    (root / "p.csv").write_bytes(predictions_csv(test._split, predicted))
    pandas = seconds(lambda: python("-c", "import pandas"), repeats=9)
    command = seconds(lambda: python("-m", "multiceleba.evaluate", root / "p.csv", "--root", root), repeats=9)
    print(f"evaluate command: {command:.2f} s; import pandas {pandas:.2f} s; {command / pandas:.2f}x as long")

    options = {"n_boot": FAIRLEARN_RESAMPLES, "ci_quantiles": [0.025, 0.975]}
    theirs = seconds(
        lambda: MetricFrame(
            metrics=accuracy_score, y_true=truth, y_pred=predicted, sensitive_features=cells, **options
        ),
        repeats=1,
    )
    ours = seconds(lambda: test.evaluate(predicted))
    print(
        f"evaluate in Python: {ours:.3f} s; fairlearn, 1,000 resamples: {theirs:.1f} s; {theirs / ours:.0f}x"
    )


def loading(root):
    from benchmarks.plain import CORES, ImageFiles, plain_loader

    def speed(loader):
        return len(data) / seconds(lambda: sum(len(batch[0]) for batch in loader), repeats=1)

    data = MultiCelebA(root / "images")
    (root / "unpacked").mkdir()
    files = ImageFiles(data._split, root / "unpacked")
    for batch_size in BATCH_SIZES:
        # The baseline gets its better epoch, once its workers have started.
        theirs = plain_loader(files, batch_size, shuffle=True)
        plain = max(speed(theirs), speed(theirs))
        order = np.random.default_rng(0).permutation(len(data))  # Every image once, even if it is partial.
        ours = data.loader(batch_size, sampler=order)
        first, later = speed(ours), statistics.median(speed(ours) for _ in range(3))
        print(
            f"load {len(data):,} images, batch {batch_size}: Pillow in {CORES} workers {plain:,.0f}/s; "
            f"first epoch {first:,.0f}/s, {first / plain:.1f}x; later {later:,.0f}/s, {later / plain:.1f}x"
        )


def main(source: Path, /):
    with tempfile.TemporaryDirectory() as folder:
        building(source, Path(folder))
        opening(source, Path(folder))
        scoring(Path(folder))
        loading(Path(folder))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
