"""Which value of each bias guides each class."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from multiceleba._util.errors import UserError
from multiceleba._util.names import fold, listed
from multiceleba.benchmark.groups import Grouping
from multiceleba.benchmark.guiding import with_guiding
from multiceleba.benchmark.record import Attribute, find_attributes


def choose_biases(
    table: pd.DataFrame, target: Attribute, attributes: Sequence[Attribute], request: str | Sequence[str]
) -> Grouping:
    """Settle each named bias's guiding values. `Young=1` names the value that goes with class 1."""
    parts = [part.partition("=") for part in listed(request)]
    names = [name for name, _, _ in parts]
    if {fold(target.name), fold(target.original_name)} & set(map(fold, names)):
        raise UserError(f"{target.title} is the target, so it cannot be a bias too.")
    biases = []
    for bias, (_, equals, value) in zip(find_attributes(attributes, names), parts, strict=True):
        if equals:
            bias = replace(bias, guiding=_stated_guiding(bias, target, value))
        biases.append(with_guiding(table, target, bias))
    return Grouping(target, tuple(biases))


def _stated_guiding(bias: Attribute, target: Attribute, value: str) -> tuple[int, ...]:
    if len(bias.values) != 2 or len(target.values) != 2:
        raise UserError(
            f"{bias.name}={value} needs two classes and two values; otherwise the majority guides."
        )
    numbers = {str(float(number)).removesuffix(".0"): code for code, number in enumerate(bias.numbers)}
    spellings = {"0": 0, "1": 1} | numbers | {name.casefold(): code for code, name in enumerate(bias.values)}
    code = spellings.get(value.strip().casefold())
    if code is None:
        raise UserError(f"In {bias.name}={value}, the value must be one of: {', '.join(spellings)}.")
    return 1 - code, code
