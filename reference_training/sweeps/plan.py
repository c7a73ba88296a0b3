"""What a sweep compares: its variants, the settings tried for each, and the paper's tables."""

import random
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Any

from multiceleba._util.errors import UserError
from multiceleba._util.names import OFFICIAL
from reference_training import methods
from reference_training.config.resolve import resolve
from reference_training.config.schema import Config, search_ranges
from reference_training.engine.method import Method

_METHODS_OF_TABLES = {
    "1": "erm lff jtt debian upsampling upweighting groupdro subg lisa dfr moo",
    "2": "erm lff upsampling upweighting groupdro subg lisa dfr moo",
    "4": "erm lff eiil pgi debian upsampling upweighting groupdro moo",
    "A2": "erm groupdro moo",
}
SCORED_WITH = {"2": "gender,age,mouth", "A2": "gender,age,mouth,smiling"}
"""These tables train with two biases, and only score with more."""


@dataclass(frozen=True)
class Variant:
    """One row of a table, and one leaderboard entry."""

    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    suffix: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, [methods.name_of(self.kind).lower(), self.suffix]))

    @property
    def kind(self) -> type[Method]:
        return methods.find(self.method)

    def resolved(self, preset: str, fixed: dict[str, Any], data_set: str | None) -> tuple[Config, Method]:
        return resolve(self.kind, preset, fixed | self.settings, data_set)

    def trials(
        self, preset: str, fixed: dict[str, Any], count: int | None, data_set: str | None = None
    ) -> list[dict[str, Any]]:
        """The preset's own settings, the method's recipes, then a fixed draw from the search ranges."""
        (config, method), fixed = self.resolved(preset, fixed, data_set), fixed | self.settings
        defaults = asdict(config) | asdict(method)
        ranges = {
            k: v
            for k, v in (search_ranges(preset, config) | method.searched(config)).items()
            if k not in fixed
        }
        grid = [dict(zip(ranges, values, strict=True)) for values in product(*ranges.values())]
        random.Random(0).shuffle(grid)
        recipes = [
            recipe for recipe in method.recipes if preset == "quick" and not recipe.keys() & fixed.keys()
        ]
        distinct = {tuple(defaults.values()): fixed}
        for point in (*recipes, *grid):
            distinct.setdefault(tuple((defaults | point).values()), fixed | point)
        return list(distinct.values())[:count]

    def unreached(
        self, preset: str, fixed: dict[str, Any], count: int, data_set: str | None
    ) -> dict[str, int]:
        """Its own settings that `count` trials never vary, each with the number of trials that would."""
        config, method = self.resolved(preset, fixed, data_set)
        defaults, trials = asdict(config) | asdict(method), self.trials(preset, fixed, None, data_set)
        needed = {
            name: next(
                (n for n, t in enumerate(trials, 1) if t.get(name, defaults[name]) != defaults[name]), 0
            )
            for name in method.searched(config).keys() - trials[0].keys()
        }
        return {name: needed[name] for name in sorted(needed) if needed[name] > count}


def table_settings(table: str | None, data_set: str | None) -> dict[str, Any]:
    if table == "4" and data_set != "multi-color-mnist":
        raise UserError("Table 4 is on Multi-Color MNIST. Build that, and name it with --benchmark.")
    # The paper trains with two biases, whichever this copy was built with.
    return {"biases": "gender,age"} if table and data_set == OFFICIAL else {}


def table_variants(table: str | None, preset: str, data_set: str | None = None) -> list[Variant]:
    if table == "7":
        rules = ("fixed", "losses", "gradient", "gradnorm", "moco")
        return [*(Variant("moo", {"rule": rule}, rule) for rule in rules), Variant("moo")]
    if table == "8":
        others = {"erm": (), "subg": ("pattern",), "groupdro": ("pattern",), "moo": ("bias", "class-bias")}
        return [
            variant
            for method, groupings in others.items()
            for variant in (
                Variant(method),
                *(Variant(method, {"grouping": by}, f"by-{by}") for by in groupings),
            )
        ]
    if table == "9":  # The rate follows the period, so that the weights move as fast for each.
        moo = asdict(Variant("moo").resolved(preset, {}, data_set)[1])
        per_step = moo["weight_lr"] / moo["update_period"]
        periods = (1, 5, 10, 20, 30)
        return [
            Variant("moo", {"update_period": u, "weight_lr": round(per_step * u, 10)}, f"u{u}")
            for u in periods
        ]
    return [Variant(name) for name in _METHODS_OF_TABLES[str(table)].split()]
