"""From a request to a stored benchmark, by way of the data set that it names."""

import logging
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from multiceleba.benchmark import store
from multiceleba.benchmark.rebuild import in_place_of_earlier
from multiceleba.benchmark.table import Benchmark
from multiceleba.datasets import celeba, own_table, published
from multiceleba.datasets.recipe import Recipe
from multiceleba.errors import UserError, unknown_name
from multiceleba.names import OFFICIAL, file_safe

log = logging.getLogger(__name__)


def build_and_save(benchmark: str | None, table: Path | None, recipe: Recipe, root: Path) -> Benchmark:
    built = _build(benchmark and file_safe(benchmark), table, recipe, root)
    log.info("Saved %s", store.save(built if recipe.replace else in_place_of_earlier(built, root), root))
    return built


def load_or_build(name: str, root: Path) -> Benchmark:
    """A published benchmark is built unless it is there with its images. It keeps its default biases."""
    if file_safe(name) not in (OFFICIAL, *published.summaries()):
        return store.load(name, root)
    if not store.path_of(name, root).exists():
        return build_and_save(name, None, Recipe(), root)
    earlier = store.load(name, root)
    if earlier.record.images:
        return earlier
    return build_and_save(name, None, Recipe(biases=",".join(earlier.record.biases)), root)


def _build(benchmark: str | None, table: Path | None, recipe: Recipe, root: Path) -> Benchmark:
    known = [OFFICIAL, *published.summaries()]
    if (recipe.fit or recipe.overlap) and not table:
        raise UserError("--fit and --overlap are for your own data. Published data sets stay as published.")
    if benchmark in known[1:] and not table:
        return published.build(benchmark, recipe, root)
    if benchmark and benchmark != OFFICIAL:
        # A misspelt data set must not become a split of CelebA.
        is_near = get_close_matches(benchmark.removesuffix("-on-test"), known[1:], cutoff=0.7)
        if is_near or not (table or recipe.target or recipe.guiding or recipe.biases):
            raise UserError(
                f"{unknown_name('data set', benchmark, known)} To name a split of your own, use --name."
            )
        if recipe.name:
            raise UserError("Give a custom benchmark's name once: as --name or as --benchmark.")
    recipe = replace(recipe, name=recipe.name or benchmark)
    if recipe.name and file_safe(recipe.name) in known[1:]:
        raise UserError(f"{recipe.name} is a published data set's name. Choose another --name.")
    if recipe.select_on_test:
        raise UserError("--select-on-test is for the other data sets, where papers have done so.")
    return own_table.build(table, recipe, root) if table else celeba.build(recipe, root)
