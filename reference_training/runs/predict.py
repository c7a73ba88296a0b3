"""Applying a finished run to a split, to another benchmark, or to new images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, resolve_root, write_atomically
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.record import Attribute, Preprocessing
from multiceleba.datasets.unlabelled import unlabelled_split
from multiceleba.loading.source import BatchSource
from multiceleba.predictions.run_folders import require_own_benchmark
from multiceleba.predictions.writing import CLASS_NAME, column_names, from_logits, predictions_csv
from reference_training.config.schema import MODEL_FILE, Precision
from reference_training.data.split import Examples
from reference_training.engine.hardware import Hardware
from reference_training.networks.classifier import Classifier, load_model
from reference_training.runs.folder import RunFolder
from reference_training.runs.record import RunRecord


def predict(
    run: PathLike,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    benchmark: str | None = None,
    images: PathLike | None = None,
    root: PathLike | None = None,
    device: str | None = None,
    model: Any = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """A row for each image: `image_id`, `prediction`, `prob_0`, `prob_1`, ... and `class_name`.

    Args:
        run: The run's folder.
        out: Also write the table to this CSV file.
        split: "train", "val" or, by default, "test".
        benchmark: Another benchmark with the same class names, whose numbering the table then follows.
        images: A folder or an archive of images, in place of a split.
        root: Where benchmarks are stored.
        device: By default a GPU if there is one.
        model: For a run on your own network, its function or module, as for `load_model`.
        overwrite: Replace `out` if it exists.
    """
    if images is not None and (split or benchmark):
        raise UserError("--images takes the place of a split, so leave out --split and --benchmark.")
    if out is not None:
        _check_destination(Path(out), overwrite)
    folder = RunFolder(Path(run))
    record = folder.read_record()
    if not folder.model.exists():
        raise UserError(f"{run} has no {MODEL_FILE}. To finish the run, repeat its `multiceleba train`.")
    target = record.target or own_benchmark(folder, record, root).record.target
    if images is not None:
        chosen = unlabelled_split(Path(images), target, resolve_root(root))
    else:
        opened = store.load(benchmark, root) if benchmark else own_benchmark(folder, record, root)
        chosen = opened.split(split or "test")
    order = _class_order(target, chosen)
    logits = _logits(load_model(folder.path, model=model), chosen, record, device)
    made = from_logits(logits[:, order])
    if out is not None:
        write_atomically(Path(out), predictions_csv(chosen, made.classes, made.scores, with_names=True))
    ids, prediction, *probabilities = column_names(chosen)
    parts = {ids: chosen.ids, prediction: made.classes}
    names = pd.Series(np.array(chosen.grouping.target.values)[made.classes], name=CLASS_NAME)
    return pd.concat([pd.DataFrame(parts), pd.DataFrame(made.scores, columns=probabilities), names], axis=1)


def _check_destination(out: Path, overwrite: bool) -> None:
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise UserError(f"Predictions are written as CSV, so --out needs a file ending in .csv, not {out}.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists already. Choose another --out, or pass --overwrite.")


def own_benchmark(folder: RunFolder, record: RunRecord, root: PathLike | None) -> Benchmark:
    benchmark = store.load(record.settings["benchmark"], root)
    cure = "Choose the --root that has its own."
    if record.target:
        cure += f" Or, to apply it to this one, pass --benchmark {benchmark.record.name}."
    require_own_benchmark(folder.path, benchmark.record, cure)
    return benchmark


def _class_order(learnt: Attribute, split: Split) -> list[int]:
    """For each of the split's classes, the network's output of that name."""
    ours, theirs = _class_names(learnt), _class_names(split.grouping.target)
    if set(ours) != set(theirs):
        only_ours, only_theirs = (
            ", ".join(sorted(set(a) - set(b))[:3]) or "none" for a, b in ((ours, theirs), (theirs, ours))
        )
        raise UserError(
            f"The run's classes are not those of {split.benchmark.record.title}: only the run has "
            f"{only_ours}, and only the benchmark {only_theirs}. Build it with the run's class names, or "
            "predict its folder with --images."
        )
    return list(map(ours.index, theirs))


def _class_names(target: Attribute) -> list[str]:
    """Classes that are numbers are named after their column, as `y=1`."""
    return [value.removeprefix(f"{target.original_name}=") for value in target.values]


def prepare(model: Classifier, split: Split, record: RunRecord, device: str | None) -> BatchSource:
    """Place the model, and open the split's images as it takes them.

    Precision and memory layout are the run's, since each changes the last digits.
    """
    precision: Precision = record.settings["precision"] if "bfloat16" in record.hardware else "float32"
    hardware = Hardware.choose(device, precision, False, 0)
    model.mixed_precision = hardware.bfloat16
    model.place(hardware.device)

    benchmark, rule = split.benchmark, model.architecture.inputs
    if benchmark.record.fingerprint != record.fingerprint:
        rule = _for_other_images(rule, split)
    prepared = replace(
        split, benchmark=replace(benchmark, record=replace(benchmark.record, preprocessing=rule))
    )
    return BatchSource(prepared, None, hardware.device, cached=False, channels_last=True)


def _logits(model: Classifier, split: Split, record: RunRecord, device: str | None) -> np.ndarray:
    inputs = prepare(model, split, record, device)
    batch_size = record.settings["batch_size"] // record.world_size  # It too changes the last digits.
    examples = Examples(split, inputs, batch_size, with_bias_labels=False)
    return examples.outputs(model, progress="predicting").cpu().numpy()


def _for_other_images(rule: Preprocessing, split: Split) -> Preprocessing:
    """A crop in pixels suits only images of that size. Of others, it takes the largest square."""
    source, images = split.benchmark.record.images, split.images
    sizes = [source.size] if source and source.size else (images[row].size for row in range(len(split)))
    return rule if rule.crop and all(min(size) == rule.crop for size in sizes) else replace(rule, crop=None)
