"""Test splits with made-up labels, and no images."""

import numpy as np
import pandas as pd

from multiceleba.benchmark.benchmark import Benchmark
from multiceleba.benchmark.record import Attribute, Record


def split_of(targets, labels, biases=(), people=None):
    """The other splits are copies of it. Labels need a named bias, so by default a constant one is added."""
    if labels and not biases:
        labels, biases = labels | {"constant": 0 * targets}, ["constant"]

    def described(name, column):
        return Attribute(name, name, tuple(f"{name}={value}" for value in range(max(2, column.max() + 1))))

    attributes = tuple(described(name, column) for name, column in labels.items())
    columns = {attribute.column: labels[attribute.name] for attribute in attributes}
    rows = pd.DataFrame({"target": targets, "available": True, **columns})
    if people is not None:
        rows["person"] = people
    table = pd.concat([rows.assign(split=code) for code in range(3)], ignore_index=True)
    table["image_id"] = [f"{row:06}.jpg" for row in range(len(table))]
    record = Record("made-up", described("y", targets), attributes, tuple(biases))
    return Benchmark.assemble(record, table).split("test").scorable


def crowd(rng, people, photos, rates):
    """Two biases, and an attribute for each rate, which goes with the class and the first bias.

    Every other attribute belongs to the person, and not to the photo.
    """
    person = np.repeat(np.arange(people), rng.integers(1, 2 * photos, people))
    targets = np.where(rng.random(len(person)) < 0.8, person % 2, 1 - person % 2)
    labels = {name: rng.integers(2, size=people)[person] for name in ("first", "second")}
    for number, rate in enumerate(rates):
        draws = rng.random(people)[person] if number % 2 else rng.random(len(person))
        labels[f"a{number}"] = (draws < rate * (0.4 + 0.6 * (person % 2) + 0.6 * labels["first"])).astype(int)
    return split_of(targets, labels, ("first", "second"), person)


def drawn(rng, chances):
    return (rng.random(len(chances)) < chances).astype(int)
