"""The difference and ratio of one metric between two estimators, with standard errors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.analysis.linearization import ComputedOperand, LinearizedValue
from simstudy.analysis.operands import OperandSource
from simstudy.analysis.replicates import CellIndex


class Contrast(NamedTuple):
    """The numeric columns of one row of `compare`."""

    value: float
    baseline_value: float
    difference: float
    difference_mcse: float
    ratio: float
    ratio_mcse: float
    replicates: int


@dataclass(frozen=True)
class ValuePair:
    """One metric of an estimator and of the baseline. Sums and multiples apply to both."""

    comparator: LinearizedValue
    baseline: LinearizedValue

    def __add__(self, other: ValuePair) -> ValuePair:
        return ValuePair(self.comparator + other.comparator, self.baseline + other.baseline)

    def __mul__(self, weight: float) -> ValuePair:
        return ValuePair(self.comparator * weight, self.baseline * weight)

    @property
    def is_paired(self) -> bool:
        return self.comparator.error_terms.keys() == self.baseline.error_terms.keys()

    def compute_contrast(self, is_signed: bool) -> Contrast:
        """Compare the two. A ratio needs a positive baseline, and values that cannot be negative."""
        value, baseline_value = self.comparator.value, self.baseline.value
        ratio = ratio_mcse = math.nan
        if baseline_value > 0 and value >= 0 and not is_signed:
            ratio = value / baseline_value
            ratio_mcse = (self.comparator + self.baseline * -ratio).mcse / baseline_value
        difference = self.comparator + self.baseline * -1
        return Contrast(
            value, baseline_value, difference.value, difference.mcse, ratio, ratio_mcse, difference.count
        )


def iterate_value_pairs(
    source: OperandSource, metrics: Sequence[str]
) -> Iterator[tuple[CellIndex, str, ValuePair]]:
    """Yield each cell's `metrics` beside those of the first estimator, where both have a value."""
    operands: dict[str, ComputedOperand] = {}
    previous_index = None
    for indices, cells in source.iterate_blocks(reference=0):
        for index in indices:
            baseline_index = (*index[:-1], 0)
            if index == baseline_index or baseline_index not in cells:
                continue
            if baseline_index != previous_index:
                operands, previous_index = (
                    source.build_operands(baseline_index, cells[baseline_index]),
                    baseline_index,
                )
            comparators = source.build_operands(index, cells.pop(index))
            for name in metrics:
                if name in comparators:
                    comparator, baseline = _linearize_pair(comparators[name], operands[name])
                else:
                    comparator, baseline = (
                        source.load_stored_value(name, cell) for cell in (index, baseline_index)
                    )
                if comparator and baseline:
                    yield index, name, ValuePair(comparator, baseline)


def _linearize_pair(
    comparator: ComputedOperand, baseline: ComputedOperand
) -> tuple[LinearizedValue | None, LinearizedValue | None]:
    """Linearize both, on their common usable replicates if they share their data."""
    if comparator.data_key == baseline.data_key:
        length = min(len(comparator.usable_mask), len(baseline.usable_mask))
        mask = comparator.usable_mask[:length] & baseline.usable_mask[:length]
        if np.count_nonzero(mask) < 2:
            return None, None
        comparator, baseline = comparator.apply_mask(mask), baseline.apply_mask(mask)
    return comparator.linearized, baseline.linearized
