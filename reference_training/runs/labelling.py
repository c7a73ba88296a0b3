"""Which bias labels a run must fill in, from which others, and handing them to its method."""

import logging
from dataclasses import replace

import numpy as np
import torch

from multiceleba._util.errors import UserError
from multiceleba.benchmark.benchmark import Benchmark, Split
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.splits import SPLIT_CODES
from reference_training import methods
from reference_training.config.schema import Config
from reference_training.data.filling import filled_in
from reference_training.engine.context import Context
from reference_training.engine.method import Method
from reference_training.features.inputs import standardisation
from reference_training.networks import hub
from reference_training.networks.factories import public_name
from reference_training.runs.record import ModelLabels

log = logging.getLogger("multiceleba.train")
_ENOUGH_LABELS = 100
"""With this many in training, a bias is filled in without validation's."""


def planned_labels(method: Method, config: Config, benchmark: Benchmark) -> ModelLabels | None:
    """None if the splits that the method trains on have all their labels."""
    splits = _splits(config, benchmark)
    trained = {"train": method.uses_bias_labels, "val": method.trains_on_validation}
    trained["val"] &= "val" in method.labelled_splits()
    filled = {n: split.num_unlabelled for n, split in splits.items() if trained[n] and split.num_unlabelled}
    if not filled:
        return None
    known = {name: split.bias_values != UNKNOWN for name, split in splits.items()}
    lacking = np.any([~known[name].all(axis=0) for name in filled], axis=0)
    in_train, in_val = (known[name].sum(axis=0) for name in splits)
    needs_val = (lacking & (in_train < np.minimum(in_val, _ENOUGH_LABELS))).any()
    allowed = trained | {"val": (trained["val"] or needs_val) and not benchmark.record.selects_on_test}
    known = {name: own for name, own in known.items() if allowed[name]}
    if not (has_labels := np.vstack(list(known.values())).any(axis=0)).all():
        bias = splits["train"].grouping.bias_names[has_labels.argmin()]
        raise UserError(
            f"{methods.name_of(type(method))} needs bias labels, and {benchmark.record.title} has no label "
            f"of {bias} in {' or '.join(known)}. Label some images, leave it out of --biases, or try "
            "--method recommended-unlabelled."
        )
    model = config.label_model or config.model
    size = config.label_resolution or config.resolution or benchmark.record.preprocessing.size
    return ModelLabels(
        filled=filled,
        known={name: int(own.any(axis=1).sum()) for name, own in known.items() if own.any()},
        features=f"{public_name(model, hub.is_local(model))} at {size} pixels",
    )


def with_labels(context: Context, benchmark: Benchmark, plan: ModelLabels | None) -> Context:
    """Only the method sees the guesses. Selection and scoring keep to the labels that are known."""
    if plan is None:
        return context
    log.info("Model-labelled: %s.", plan)
    config = context.config
    splits = _splits(config, benchmark)
    features = context.frozen_features(
        config.label_model, resolution=config.label_resolution or config.resolution
    )
    used = [name for name in splits if name in plan.filled | plan.known]
    joined = (
        torch.cat([own for name, own in zip(splits, features, strict=True) if name in used]).float().cpu()
    )
    mean, deviation = standardisation(joined)
    guesses = filled_in(
        joined.sub_(mean).div_(deviation).numpy(),
        classes=np.concatenate([splits[name].targets for name in used]),
        values=np.vstack([splits[name].bias_values for name in used]),
        splits=np.concatenate([splits[name].rows["split"] for name in used]),
        weights=np.concatenate([splits[name].frequency for name in used]),
    )
    table = benchmark.table.copy()
    rows = np.concatenate(
        [np.flatnonzero(table["available"] & (table["split"] == SPLIT_CODES[n])) for n in used]
    )
    is_wanted = table["split"].iloc[rows].isin([SPLIT_CODES[name] for name in plan.filled]).to_numpy()
    for bias, values in zip(splits["train"].grouping.biases, guesses.T, strict=True):
        column = table[bias.column].to_numpy(copy=True)
        column[rows[is_wanted]] = values[is_wanted]
        table[bias.column] = column
    # A whole benchmark, since a guess may be a combination that had no cell.
    train, val = _splits(config, replace(benchmark, table=table)).values()
    return replace(context, train=context.train.relabelled(train), val=context.val.relabelled(val))


def _splits(config: Config, benchmark: Benchmark) -> dict[str, Split]:
    return {name: benchmark.split(name, config.biases) for name in ("train", "val")}
