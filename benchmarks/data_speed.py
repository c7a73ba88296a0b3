"""Building, opening, loading and scoring, each against its usual alternative in the same run.

python -m benchmarks.data_speed FOLDER_OF_CELEBA [--only loading photos]

NVIDIA DALI is compared too if it is installed.
"""

import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distributions
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, get_args

import numpy as np
import tyro
from PIL import Image

from multiceleba import MultiCelebA
from multiceleba.predictions.writing import predictions_csv

Part = Literal["building", "photos", "loading", "opening", "scoring"]
BATCH_SIZES = (64, 512)
PHOTO_SIZE, PHOTO_BATCH = (4032, 3024), 8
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


def in_new_process(job, *arguments):
    """So that no first epoch gains by memory that an earlier one has used."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments).result()


def images_a_second(batches):
    start = time.perf_counter()
    return sum(len(batch[0]) for batch in batches) / (time.perf_counter() - start)


def megabytes(peak):
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def building(source, root):
    script = "import resource, multiceleba.build as b; b.main(); print(resource.getrusage(0).ru_maxrss)"
    printed, options = [], ("--source", source, "--partial", "--root", root / "timed")
    took = seconds(lambda: printed.append(python("-c", script, *options)), repeats=3)
    print(f"build: {took:.1f} s, {megabytes(int(printed[-1].split()[-1])):.0f} MB at most")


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


def our_epochs(root, benchmark, batch_size):
    """The first epoch's speed, the later ones', and the megabytes that the first added to the peak."""
    import multiceleba.loading.loader  # noqa: F401  (Nobody's imports are timed.)

    data = MultiCelebA(root, benchmark=benchmark)
    order = np.random.default_rng(0).permutation(len(data))  # Every image once, even if it is partial.
    loader, before = data.loader(batch_size, sampler=order), resource.getrusage(0).ru_maxrss
    first, added = images_a_second(loader), resource.getrusage(0).ru_maxrss - before
    return first, statistics.median(images_a_second(loader) for _ in range(3)), megabytes(added)


def pillows_epoch(root, benchmark, batch_size):
    """The better of two, once its workers have started."""
    from torchvision import transforms

    from benchmarks.plain import ImageFiles, plain_loader

    files = ImageFiles(MultiCelebA(root, benchmark=benchmark)._split, root / "unpacked")
    if benchmark == "photos":
        files.transform.transforms[:2] = transforms.Resize(224), transforms.CenterCrop(224)
    loader = plain_loader(files, batch_size, shuffle=True)
    return max(images_a_second(loader), images_a_second(loader))


def dalis_epoch(root, batch_size, threads, prefetch):
    from benchmarks.dali import dali_batches

    paths = [root / "unpacked" / image_id for image_id in MultiCelebA(root)._split.ids]
    return images_a_second(dali_batches(paths, batch_size, threads, prefetch))


def dalis_best(root, batch_size):
    from benchmarks.plain import CORES

    settings = [(threads, prefetch) for threads in (CORES, 2 * CORES) for prefetch in (1, 2)]
    return max((in_new_process(dalis_epoch, root, batch_size, *each), each) for each in settings)


def loading(root):
    for batch_size in BATCH_SIZES:
        plain = in_new_process(pillows_epoch, root, "multiceleba", batch_size)
        runs = [in_new_process(our_epochs, root, "multiceleba", batch_size) for _ in range(3)]
        first, later, _ = np.median(runs, axis=0)
        print(
            f"load batches of {batch_size}: Pillow in workers {plain:,.0f}/s; "
            f"first epoch {first:,.0f}/s, {first / plain:.1f}x; later {later:,.0f}/s, {later / plain:.1f}x",
            flush=True,
        )
        if any(found.name.startswith("nvidia-dali") for found in distributions()):
            dali, (threads, prefetch) = dalis_best(root, batch_size)
            print(
                f"  DALI with {threads} threads and prefetch {prefetch}: {dali:,.0f}/s; "
                f"our first epoch {first / dali:.1f}x; later {later / dali:.1f}x",
                flush=True,
            )


def build_photos(root, count=80):
    """Mosaics of faces, which have a photo's detail. Four in five are for training."""
    faces, mosaic, lines = MultiCelebA(root), Image.new("RGB", PHOTO_SIZE), ["path,split,y,a"]
    corners = [(x, y) for x in range(0, mosaic.width, 178) for y in range(0, mosaic.height, 218)]
    (root / "photos").mkdir()
    for number in range(count):
        for place, corner in enumerate(corners):
            mosaic.paste(faces[number + place][0], corner)
        mosaic.save(root / "photos" / f"{number}.jpg", quality=92)
        split = {0: "val", 1: "test"}.get(number // 4 % 10, "train")
        lines.append(f"{number}.jpg,{split},{number % 2},{number // 2 % 2}")
    (table := root / "photos" / "table.csv").write_text("\n".join(lines))
    options = "--biases", "a=1", "--fit", "crop", "--name", "photos", "--root", root
    python("-m", "multiceleba.build", "--table", table, *options)


def photos(root):
    build_photos(root)
    plain = in_new_process(pillows_epoch, root, "photos", PHOTO_BATCH)
    first, _, added = in_new_process(our_epochs, root, "photos", PHOTO_BATCH)
    print(
        f"load photos of 12 megapixels: Pillow in workers {plain:.1f}/s; "
        f"first epoch {first:.1f}/s, {first / plain:.1f}x, with {added:.0f} MB more memory",
        flush=True,
    )


def main(source: Path, /, only: tuple[Part, ...] = get_args(Part)):
    with tempfile.TemporaryDirectory() as folder:
        labels, images = Path(folder), Path(folder, "images")
        python("-m", "multiceleba.build", "--source", source, "--labels-only", "--root", labels)
        python("-m", "multiceleba.build", "--source", source, "--partial", "--root", images)
        (images / "unpacked").mkdir()
        # A child's peak memory starts at its parent's, so those that show it precede large imports.
        parts = {
            "building": lambda: building(source, labels),
            "photos": lambda: photos(images),
            "loading": lambda: loading(images),
            "opening": lambda: opening(source, labels),
            "scoring": lambda: scoring(labels),
        }
        for name, part in parts.items():
            if name in only:
                part()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
