"""All figures of an inspection, as JSON and as a few lines."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from multiceleba._util.errors import counted, printable
from multiceleba._util.names import fold
from multiceleba.benchmark.benchmark import Split
from multiceleba.benchmark.record import Attribute
from multiceleba.inspection.reliance import Reliance, scan
from multiceleba.inspection.slices import Slice, worst_slices
from multiceleba.scoring.estimates import Estimate
from multiceleba.scoring.report import CellScore, Report
from multiceleba.scoring.scores import score

_MOST_CELLS = 32
_LOWEST_CELLS = 16
_PRINTED = 3


@dataclass(frozen=True, eq=False)
class Findings:
    split: Split
    report: Report
    reliances: list[Reliance]
    slices: list[Slice]

    @classmethod
    def of(cls, split: Split, classes: np.ndarray) -> Findings:
        return cls(split, score(split, [classes]), scan(split, classes), worst_slices(split, classes))

    @property
    def found(self) -> list[Reliance]:
        return [reliance for reliance in self.reliances if reliance.is_found]

    @property
    def not_compared(self) -> list[str]:
        compared = {reliance.attribute for reliance in self.reliances}
        return [a.name for a in self.split.benchmark.record.attributes if a not in compared]

    @cached_property
    def cells(self) -> dict[int, CellScore]:
        """Those with images, by number."""
        numbers = np.flatnonzero(self.split.cell_sizes).tolist()
        return dict(zip(numbers, self.report.settings[0].cells, strict=True))

    @cached_property
    def shown_cells(self) -> dict[int, CellScore]:
        """All, class by class. If they are too many, those that are most surely low."""
        cells = self.cells.items()
        if len(cells) <= _MOST_CELLS:
            return dict(sorted(cells, key=lambda item: item[1].target))
        return dict(sorted(cells, key=lambda item: item[1].accuracy.high)[:_LOWEST_CELLS])

    @property
    def lowest_first(self) -> list[int]:
        return sorted(self.shown_cells, key=lambda number: self.cells[number].accuracy.value)

    def class_name(self, reliance: Reliance) -> str:
        return self.split.grouping.target.values[reliance.predicted]

    def to_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self.report, key) for key in ("benchmark", "title", "fingerprint", "split")},
            "resampled": self.report.resampled,
            "biases": self.split.grouping.bias_names,
            "reliance": {reliance.attribute.name: self._reliance(reliance) for reliance in self.reliances},
            "not_compared": self.not_compared,
            "slices": list(map(_slice, self.slices)),
            "cells": list(map(asdict, self.cells.values())),
        }

    def __str__(self) -> str:
        report, found, looked_at = self.report, self.found, counted(len(self.reliances), "attribute")
        lines = [f"{report.title}, {report.split} split: {counted(report.images, 'image')}"]
        if found:
            lines.append(f"Leans on {len(found)} of {looked_at}, in points [95% for all at once]:")
            lines += [f"  {self._sentence(reliance)}" for reliance in found[:_PRINTED]]
            lines += [f"  and {len(found) - _PRINTED} more"] * (len(found) > _PRINTED)
        elif self.reliances:
            lines.append(f"No reliance was found among {looked_at}. One too small to show may remain.")
        else:
            lines.append("It has no attribute that varies within a class, so no reliance can be measured.")
        lowest = self.cells[self.lowest_first[0]]
        lines.append(f"Lowest cell: {lowest.meaning}: {_percent(lowest.accuracy, lowest.size)}")
        for worst in self.slices[:1]:
            name = f"{worst.whole}, {value_name(worst.attribute, worst.having)}"
            lines.append(f"Worst slice: {name}: {_percent(worst.accuracy, len(worst.rows))}")
        return "\n".join(map(printable, lines))

    def _sentence(self, reliance: Reliance) -> str:
        difference, rest = reliance.difference, reliance.beyond_first
        return (
            f"{value_name(reliance.attribute, reliance.having)} -> {self.class_name(reliance)}: "
            f"{difference.value:+.0f} [{difference.low:+.0f}, {difference.high:+.0f}]"
        ) + (f"; {rest.value:+.0f} with {self.found[0].attribute.name} held fixed" if rest else "")

    def _reliance(self, reliance: Reliance) -> dict[str, Any]:
        return _bounded(reliance.difference) | {
            "found": reliance.is_found,
            "original_name": reliance.attribute.original_name,
            "having": reliance.attribute.values[reliance.having],
            "predicted": self.class_name(reliance),
            "share_with": reliance.share_with,
            "share_without": reliance.share_without,
            "images": reliance.images,
            "beyond_first": reliance.beyond_first and _bounded(reliance.beyond_first),
        }


def value_name(attribute: Attribute, value: int) -> str:
    """With the attribute's name, unless the value has it already, as "not smiling" does."""
    name = attribute.values[value]
    return name if fold(attribute.name) in fold(name) else f"{attribute.name}: {name}"


def _slice(part: Slice) -> dict[str, Any]:
    return {
        "whole": part.whole,
        "attribute": part.attribute.name,
        "having": part.attribute.values[part.having],
        "images": len(part.rows),
        "accuracy": _bounded(part.accuracy),
        "whole_accuracy": part.whole_accuracy,
    }


def _bounded(estimate: Estimate) -> dict[str, Any]:
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high}


def _percent(accuracy: Estimate, images: int) -> str:
    return (
        f"{accuracy.value:.0f}% right [{accuracy.low:.0f}, {accuracy.high:.0f}] of {counted(images, 'image')}"
    )
