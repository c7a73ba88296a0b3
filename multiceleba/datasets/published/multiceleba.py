"""Cheekbones, biased by gender and age (Kim et al., 2024). Downloaded.

Another target, other biases or other shares make it a custom split of CelebA.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from multiceleba._util.errors import UserError, counted
from multiceleba._util.names import OFFICIAL
from multiceleba.benchmark.groups import Grouping
from multiceleba.benchmark.record import Attribute, Preprocessing, Provenance, find_attributes
from multiceleba.benchmark.subsample import subsample
from multiceleba.datasets.biases import choose_biases
from multiceleba.datasets.celeba import labels
from multiceleba.datasets.celeba.contents import contents_of
from multiceleba.datasets.celeba.copies import IMAGE_SIZE, find_copy
from multiceleba.datasets.celeba.labels import NAMED_BIASES, TARGET
from multiceleba.datasets.data_set import Contents, DataSet
from multiceleba.datasets.request import BuildRequest

PAPER_BIAS_SETS = tuple(tuple(bias.name for bias in NAMED_BIASES[:count]) for count in (2, 3, 4))
PAPER_SHARE = "0.953"
# Table A1 as (low, high) for GG, GC, CG and CC. The authors rounded by hand, so it cannot be computed.
PAPER_QUOTAS = np.array([(16_220, 44_582), (800, 2_200), (800, 2_200), (40, 110)]).ravel()


def read(request: BuildRequest, root: Path) -> Contents:
    request = replace(request, biases="gender,age" if request.biases is None else request.biases)
    target, attributes = _describe(labels.ATTRIBUTES, request.target)
    find_attributes([target, *attributes], request.bias_names)  # A typo is found before the download.

    copy = find_copy(request, root)
    found = labels.read_labels(copy)
    if not found.official and request.name in (None, OFFICIAL):
        raise UserError(
            f"The labels in {found.origin} ({counted(len(found.table), 'image')}) are not CelebA's official "
            f"ones, so this cannot be {OFFICIAL}. Use a whole, unedited copy, or build under another --name."
        )
    target, attributes = _describe([n for n in labels.ATTRIBUTES if n in found.table], request.target)
    columns = {target.original_name: "target"} | {a.original_name: a.column for a in attributes}
    table = found.table.rename(columns=columns)
    grouping = choose_biases(table, target, attributes, request.biases or "")

    has_papers_labels = found.official and target == TARGET and set(grouping.biases) <= set(NAMED_BIASES)
    if has_papers_labels and request.guiding is None and request.seed is None:
        table = subsample(table, Grouping(TARGET, NAMED_BIASES[:2]), PAPER_QUOTAS, seed=None)
        name, bias_sets = OFFICIAL, PAPER_BIAS_SETS
    else:
        request = replace(request, guiding=request.guiding or PAPER_SHARE)
        guided = (f"{bias.name}{bias.guiding[1]}" for bias in grouping.biases)
        name = request.derived_name("celeba", target.name, *guided)
        bias_sets = (grouping.bias_names, *(PAPER_BIAS_SETS if set(NAMED_BIASES) <= set(attributes) else ()))
    record = {
        "name": name,
        "target": target,
        "attributes": tuple(attributes),
        "biases": grouping.bias_names,
        "bias_sets": bias_sets,
        "provenance": Provenance(str(copy.path), request.shares, request.seed, found.official),
        "synthetic": found.synthetic and not found.official,
    }
    return contents_of(copy, table, record, request)


def _describe(names: Iterable[str], target_name: str | None) -> tuple[Attribute, list[Attribute]]:
    """The target, and every other attribute."""
    attributes = list(map(labels.attribute, names))
    (target,) = find_attributes(attributes, [target_name or TARGET.name])
    attributes.remove(target)
    if target == TARGET:
        return target, attributes
    # The named biases' guiding values belong to high cheekbones.
    return replace(target, guiding=()), [replace(attribute, guiding=()) for attribute in attributes]


_OPTIONS = ("mirror", "target", "guiding", "seed")
DATA_SET = DataSet(read, None, (), "unbiased", Preprocessing(178), image_size=IMAGE_SIZE, options=_OPTIONS)
