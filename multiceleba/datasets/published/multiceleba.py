"""MultiCelebA (Kim et al., ICML 2024) and custom splits of CelebA."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from multiceleba.benchmark import store
from multiceleba.benchmark.groups import Grouping
from multiceleba.benchmark.record import Attribute, Preprocessing, Record, find_attributes
from multiceleba.benchmark.subsample import subsample
from multiceleba.benchmark.table import Benchmark
from multiceleba.datasets import celeba_download, celeba_files
from multiceleba.datasets.recipe import (
    Recipe,
    attach_images,
    choose_biases,
    derived_name,
    requested_names,
    with_biases,
    with_shares,
)
from multiceleba.errors import UserError, counted
from multiceleba.names import OFFICIAL, file_safe
from multiceleba.sources.copies import Copy
from multiceleba.sources.images import FoundImages

log = logging.getLogger(__name__)

_flag = partial(Attribute, numbers=(-1, 1))
TARGET = _flag("High_Cheekbones", "High_Cheekbones", ("low cheekbones", "high cheekbones"))
NAMED_BIASES = (
    _flag("gender", "Male", ("female", "male"), guiding=(1, 0)),
    _flag("age", "Young", ("old", "young"), guiding=(0, 1)),
    _flag("mouth", "Mouth_Slightly_Open", ("mouth closed", "mouth open"), guiding=(0, 1)),
    _flag("smiling", "Smiling", ("not smiling", "smiling"), guiding=(0, 1)),
)
PAPER_SETTINGS = tuple(tuple(bias.name for bias in NAMED_BIASES[:count]) for count in (2, 3, 4))
PAPER_SHARE = 0.953
# Table A1 as (low, high) for GG, GC, CG and CC. The authors rounded by hand, so it cannot be computed.
PAPER_QUOTAS = np.array([(16_220, 44_582), (800, 2_200), (800, 2_200), (40, 110)]).ravel()


def build(recipe: Recipe, root: Path) -> Benchmark:
    # Mistakes in the request are found before 1.4 GB is downloaded.
    target, attributes = _describe(celeba_files.ATTRIBUTES, recipe.target)
    find_attributes([target, *attributes], requested_names(_biases(recipe)))
    name = recipe.name and file_safe(recipe.name)

    copy = find_copy(recipe, root)
    labels = celeba_files.read_labels(copy)
    target, attributes = _describe([n for n in celeba_files.ATTRIBUTES if n in labels.table], recipe.target)
    columns = {target.original_name: "target"} | {a.original_name: a.column for a in attributes}
    table = labels.table.rename(columns=columns)
    grouping = choose_biases(table, target, attributes, _biases(recipe))
    if not labels.official and name in (None, OFFICIAL):
        raise UserError(
            f"The labels in {copy.path} ({counted(len(table), 'image')}) are not CelebA's official ones, so "
            f"this cannot be {OFFICIAL}. Use an unedited copy, or pass --name to build under another name."
        )

    has_papers_labels = labels.official and target == TARGET and set(grouping.biases) <= set(NAMED_BIASES)
    if has_papers_labels and recipe.guiding is None and recipe.seed is None:
        table = subsample(table, Grouping(TARGET, NAMED_BIASES[:2]), PAPER_QUOTAS, seed=None)
        name, shares, settings = name or OFFICIAL, None, PAPER_SETTINGS
    elif name == OFFICIAL:
        raise UserError(f"A custom split cannot be named {OFFICIAL}. Choose another --name, or leave it out.")
    else:
        shares = recipe.guiding or (PAPER_SHARE,)
        table = with_shares(table, grouping, shares, recipe.seed)
        guided = [f"{bias.name}{bias.guiding[1]}" for bias in grouping.biases]
        name = name or derived_name(["celeba", target.name, *guided], shares, recipe.seed)
        finer = PAPER_SETTINGS if set(NAMED_BIASES) <= set(attributes) else ()
        settings = (grouping.bias_names, *finer)

    table = table.assign(available=_listed(table, recipe.ids) if recipe.ids else True)
    table, images = attach_images(table, partial(find_images, copy), celeba_files.IMAGE_SIZE, recipe)
    how = {
        "source": str(copy.path),
        "official_labels": labels.official,
        "guiding": shares,
        "seed": recipe.seed,
    }
    record = Record(
        name=name,
        target=target,
        attributes=with_biases(attributes, grouping),
        biases=grouping.bias_names,
        settings=settings,
        preprocessing=Preprocessing(crop=178),
        images=images,
        recipe=how,
        synthetic=labels.synthetic and not labels.official,
    )
    return Benchmark.assemble(record, table)


def _biases(recipe: Recipe) -> str:
    return "gender,age" if recipe.biases is None else recipe.biases


def _describe(
    names: list[str] | tuple[str, ...], target_name: str | None
) -> tuple[Attribute, list[Attribute]]:
    """The target, and every other attribute."""
    known = {attribute.original_name: attribute for attribute in (TARGET, *NAMED_BIASES)}
    attributes = [known.get(name, _flag(name, name, (f"not {name}", name))) for name in names]
    (target,) = find_attributes(attributes, [target_name or TARGET.name])
    attributes.remove(target)
    if target == TARGET:
        return target, attributes
    # The named biases' guiding values belong to high cheekbones.
    return replace(target, guiding=()), [replace(attribute, guiding=()) for attribute in attributes]


def find_copy(recipe: Recipe, root: Path) -> Copy:
    if recipe.source:
        return celeba_files.open_copy(recipe.source)
    return _copy_used_before(recipe, root) or _download(recipe, root)


def _copy_used_before(recipe: Recipe, root: Path) -> Copy | None:
    """Spare the user a download, or repeating --source, if an earlier build's copy is enough."""
    official = [record for record in store.records(root) if record.recipe.get("official_labels")]
    sources = dict.fromkeys(Path(record.recipe["source"]) for record in official)
    images_needed = 1 if recipe.partial or recipe.ids else celeba_files.IMAGE_COUNT
    for source in [] if recipe.mirror else sources:
        with suppress(UserError):  # It may have been moved or damaged since.
            copy = celeba_files.open_copy(source)
            if recipe.labels_only or ((found := copy.images()) and len(found.index) >= images_needed):
                log.info("Using the copy of CelebA in %s", source)
                return copy
    return None


def _download(recipe: Recipe, root: Path) -> Copy:
    remotes = celeba_download.remote_files(recipe.mirror)
    wanted = [remote for remote in remotes if not (recipe.labels_only and remote.name.endswith(".zip"))]
    return celeba_files.open_copy(celeba_download.download(wanted, root / "downloads" / "celeba"))


def find_images(copy: Copy) -> FoundImages:
    found = copy.images()
    if found is None:
        raise UserError(
            f"Found no {celeba_files.IMAGE_FOLDER} folder or zip in {copy.path}. Add CelebA's aligned "
            "images, or pass --labels-only, which is enough for scoring."
        )
    return found


def _listed(table: pd.DataFrame, path: Path) -> np.ndarray:
    """Whether each row is in a user's list of ids."""
    names, ids = pd.Index(celeba_files.read_image_names(path)), pd.Index(table["image_id"])
    if len(foreign := names.difference(ids)):
        raise UserError(f"{path} has {counted(len(foreign), 'id')} not in this split, such as {foreign[0]}.")
    return names.get_indexer(ids) >= 0
