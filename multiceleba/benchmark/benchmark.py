"""A benchmark: one table with a row per image, and a record of what its columns mean."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import msgspec
import numpy as np
import pandas as pd

from multiceleba._util.errors import UserError, unknown_name
from multiceleba.benchmark.groups import UNKNOWN, Grouping
from multiceleba.benchmark.guiding import with_guiding
from multiceleba.benchmark.record import Attribute, Provenance, Record, find_attributes
from multiceleba.benchmark.splits import SPLIT_CODES, SPLITS, VAL
from multiceleba.sources.images import PLACE_COLUMNS, Images, open_images

Biases = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Benchmark:
    """The columns are `image_id`, `split` (0, 1, 2), `target`, one per attribute, `available`,
    and if known `person` and the images' places in a zip or an array. An attribute may be `UNKNOWN`.

    A partial benchmark keeps the rows of the images it lacks, with `available` false, so that it
    knows the full benchmark's cell sizes for any biases. Where its labels are hidden, a column
    `frequency` stands in for them.
    """

    record: Record
    table: pd.DataFrame

    @classmethod
    def assemble(cls, record: Record, table: pd.DataFrame) -> Benchmark:
        """Fill in guiding values and the fingerprint, and check that the table can be scored."""
        table = table.reset_index(drop=True)
        attributes = tuple(with_guiding(table, record.target, a) for a in record.attributes)
        record = replace(record, attributes=attributes, partial=not table["available"].all())
        benchmark = cls(replace(record, fingerprint=fingerprint(record, table)), table)
        for name in SPLITS:
            if not len(benchmark.split(name)):
                raise UserError(f"No image is left in the {name} split.")
        test = benchmark.split("test").scorable
        groups = test.grouping.group_names
        if record.metric in groups and groups.index(record.metric) not in test.group_ids:
            raise UserError(f"{record.name} is scored on the group {record.metric}, which has no test image.")
        if record.metric == "unbiased" and not test.grouping.biases:
            return cls(replace(benchmark.record, metric="balanced"), table)
        return benchmark

    def grouping(self, biases: Biases = None) -> Grouping:
        # A run names its biases as text, which is empty if the benchmark has none.
        names = self.record.biases if biases is None or not (len(biases) or self.record.biases) else biases
        return self.grouping_by(find_attributes(self.record.attributes, names))

    def grouping_by(self, chosen: tuple[Attribute, ...]) -> Grouping:
        if chosen not in self._groupings:
            pooled = Grouping(self.record.target, chosen)
            self._groupings[chosen] = pooled if self.record.pools_values else pooled.by_value(self.table)
        return self._groupings[chosen]

    def split(self, name: str, biases: Biases = None) -> Split:
        if str(name).lower() not in SPLIT_CODES:
            raise unknown_name("split", str(name), SPLITS)
        return Split(self, SPLITS[SPLIT_CODES[name.lower()]], self.grouping(biases))

    def full_rows(self, split: str) -> pd.DataFrame:
        """A split's rows, with those whose images a partial benchmark lacks."""
        return self._full_splits[SPLITS.index(split)]

    @cached_property
    def state(self) -> str:
        """A hash of all that a result depends on. The fingerprint covers only ids, splits and labels."""
        digest = hashlib.sha256(
            msgspec.json.encode(replace(self.record, images=None, provenance=Provenance()))
        )
        digest.update(
            pd.util.hash_pandas_object(self.table, index=False, categorize=False).to_numpy().tobytes()
        )
        digest.update(open_images(self.record.images, self.table[self.table["available"]]).state())
        return digest.hexdigest()

    @cached_property
    def _groupings(self) -> dict[tuple[Attribute, ...], Grouping]:
        return {}

    @cached_property
    def _full_splits(self) -> list[pd.DataFrame]:
        return [self.table[self.table["split"] == code] for code in range(len(SPLITS))]


@dataclass(frozen=True, eq=False)
class Split:
    """The items of one split, in order, grouped by some biases."""

    benchmark: Benchmark
    name: str
    grouping: Grouping

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def rows(self) -> pd.DataFrame:
        rows = self.benchmark.full_rows(self.name)
        return rows[rows["available"]].reset_index(drop=True)

    @cached_property
    def ids(self) -> list[str]:
        return self.rows["image_id"].tolist()

    @cached_property
    def targets(self) -> np.ndarray:
        return self.rows["target"].to_numpy(dtype=np.int64, copy=True)

    @cached_property
    def bias_values(self) -> np.ndarray:
        return self.rows[[bias.column for bias in self.grouping.biases]].to_numpy(dtype=np.int64, copy=True)

    @cached_property
    def cells(self) -> np.ndarray:
        return self.grouping.cells_of(self.rows)

    @cached_property
    def group_ids(self) -> np.ndarray:
        return self.grouping.groups_of(self.cells)

    @cached_property
    def strata(self) -> np.ndarray:
        return self.grouping.strata_of(self.rows)

    @cached_property
    def cell_sizes(self) -> np.ndarray:
        return self.grouping.totals(self.cells)

    @property
    def num_unlabelled(self) -> int:
        """How many items are in no cell."""
        return len(self) - int(self.cell_sizes.sum())

    @cached_property
    def pooled_sizes(self) -> np.ndarray:
        """For each class within each group."""
        return self.grouping.pooled.cell_sizes(self.rows)

    @cached_property
    def scorable(self) -> Split:
        """Without the biases that it has no label of, and without any if no item has all the others."""
        if self.cell_sizes.any():
            return self
        known = self.bias_values != UNKNOWN
        kept = known.any(axis=0)
        kept &= known[:, kept].all(axis=1).any()
        return replace(self, grouping=self.benchmark.grouping_by(tuple(compress(self.grouping.biases, kept))))

    @cached_property
    def full_cell_sizes(self) -> np.ndarray:
        """The same as `cell_sizes` unless the benchmark is partial."""
        return self.grouping.cell_sizes(self.benchmark.full_rows(self.name))

    @cached_property
    def frequency(self) -> np.ndarray:
        """How many images of the full benchmark each item stands for: 1 unless it is partial."""
        if "frequency" in self.rows:
            return self.rows["frequency"].to_numpy()
        full = np.bincount(self.grouping.strata_of(self.benchmark.full_rows(self.name)))
        return full[self.strata] / np.bincount(self.strata)[self.strata]

    @cached_property
    def images(self) -> Images:
        record = self.benchmark.record
        return open_images(record.images, self.rows, record.preprocessing.grey_range)

    @cached_property
    def images_digest(self) -> str:
        """A hash that changes with the images or their order, and not with their labels."""
        places = self.rows[["image_id", *self.rows.columns.intersection(PLACE_COLUMNS)]]
        hashed = pd.util.hash_pandas_object(places, index=False, categorize=False).to_numpy().tobytes()
        source = msgspec.json.encode(self.benchmark.record.images)
        return hashlib.sha256(source + hashed + self.images.state()).hexdigest()

    @property
    def people(self) -> np.ndarray | None:
        return self.rows["person"].to_numpy() if "person" in self.rows else None

    def metadata(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "image_id": self.rows["image_id"],
                "target": self.targets,
                **dict(zip(self.grouping.bias_names, self.bias_values.T, strict=True)),
                "group": np.array([*self.grouping.group_names, None], dtype=object)[self.group_ids],
                "cell": self.cells,
            }
        )


def fingerprint(record: Record, table: pd.DataFrame) -> str:
    """A hash of ids, splits and labels: equal from every copy of a benchmark, in any order of rows."""
    ids = table["image_id"].array
    if not (ids[:-1] < ids[1:]).all() or record.selects_on_test:
        is_copy_of_test = (table["split"] == VAL) & record.selects_on_test
        table = table.assign(last=is_copy_of_test).sort_values(["last", "image_id", "split"])
    attributes = sorted((a for a in record.attributes if not a.is_incidental), key=lambda a: a.original_name)
    digest = hashlib.sha256("\n".join(table["image_id"].tolist()).encode())
    for column in ["split", "available", "target", *(attribute.column for attribute in attributes)]:
        digest.update(table[column].to_numpy(dtype="<i2").tobytes())
    for attribute in attributes:
        digest.update(np.array(attribute.guiding, dtype="<i2").tobytes())
    return digest.hexdigest()
