"""Properties of the subsampler, for random numbers of classes and biases, supplies and shares."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from multiceleba.benchmark.groups import Grouping
from multiceleba.benchmark.record import Attribute
from multiceleba.benchmark.subsample import quotas_for_shares, subsample

pytestmark = pytest.mark.parametrize("seed", range(20))


def random_grouping(rng):
    values = tuple(map(str, range(rng.integers(2, 5))))
    biases = (
        Attribute(f"b{i}", f"b{i}", values, tuple(range(len(values)))) for i in range(rng.integers(1, 4))
    )
    return Grouping(Attribute("y", "y", values), tuple(biases))


def test_quotas_are_the_largest_that_a_search_finds(seed):
    rng = np.random.default_rng(seed)
    grouping = random_grouping(rng)
    supply, shares = rng.integers(1, 300, grouping.num_cells), rng.uniform(0.5, 1, len(grouping.biases))
    ratios = np.array([np.prod(factors) for factors in product(*((1, (1 - p) / p) for p in shares))])
    sizes = np.rint(np.arange(301)[:, None] * ratios)
    wanted = [sizes[(sizes <= own).all(axis=1)][-1] for own in supply.reshape(-1, grouping.num_classes).T]
    assert quotas_for_shares(grouping, supply, shares).tolist() == np.transpose(wanted).ravel().tolist()


def test_a_subsample_meets_its_quotas_keeps_the_order_and_spares_other_splits(seed):
    rng = np.random.default_rng(seed)
    grouping = random_grouping(rng)
    columns = ["target", *(bias.column for bias in grouping.biases)]
    table = pd.DataFrame(rng.integers(grouping.num_classes, size=(3000, len(columns))), columns=columns)
    table["split"] = rng.integers(3, size=len(table))
    quotas = rng.integers(grouping.cell_sizes(table[table["split"] == 0]) + 1)
    kept = subsample(table, grouping, quotas, seed if seed % 2 else None)
    assert grouping.cell_sizes(kept[kept["split"] == 0]).tolist() == quotas.tolist()
    assert kept[kept["split"] > 0].equals(table[table["split"] > 0])
    assert kept.index.is_monotonic_increasing
    assert subsample(kept, grouping, quotas, seed).equals(kept)
    assert set(subsample(table, grouping, quotas // 2, seed if seed % 2 else None).index) <= set(kept.index)


def test_conflicting_values_share_a_quota_evenly_as_far_as_they_last(seed):
    bias = Attribute("b", "b", tuple("wxyz"), (0, 1))
    grouping = Grouping(Attribute("y", "y", ("0", "1")), (bias,))
    values = np.repeat(range(4), [60, 30, 30, 2])
    table = pd.DataFrame({"split": 0, "target": 0, bias.column: values})
    kept = subsample(table, grouping, np.array([56, 0, 14, 0]), seed or None)
    assert np.bincount(kept[bias.column]).tolist() == [56, 6, 6, 2]
