"""Detection of rounding, heaping and point masses in a column of observed data."""

from typing import NamedTuple

import numpy as np

MIN_HEAP_COUNT = 6
MIN_TIED_FRACTION = 0.02
# A column with fewer distinct values, and ties, is taken to be rounded however they are spaced.
MIN_CONTINUOUS_VALUES = 10


class Rounding(NamedTuple):
    """A column's step, which is 0 if it is continuous, its isolated point masses and its distinct count."""

    step: float
    atoms: np.ndarray
    value_count: int


def find_heaps(counts: np.ndarray) -> np.ndarray:
    """Return the indices of the distinct values that are much more frequent than those around them."""
    tied = np.flatnonzero(counts >= MIN_HEAP_COUNT)
    baseline = np.median(np.pad(counts, 5, mode="reflect")[tied[:, None] + np.arange(11)], axis=1)
    heaps = tied[counts[tied] > 1.5 * baseline + 4 * np.sqrt(baseline)]
    return heaps if counts[heaps].sum() > 0.005 * counts.sum() else heaps[:0]


def _find_lattice_step(values: np.ndarray, counts: np.ndarray) -> float:
    """Return the typical gap if neighbouring gaps are about equal, as after rounding, and otherwise 0."""
    gaps = np.diff(values)
    weights = np.minimum(counts[:-1], counts[1:])
    if len(gaps) > 2:
        # For a continuous sample, about a tenth of the gaps pass this test.
        is_regular = np.abs(np.log(gaps[1:] / gaps[:-1])) < 0.2
        if np.average(is_regular, weights=weights[1:] + weights[:-1]) > 0.35:
            return float(np.quantile(gaps, 0.5, weights=weights, method="inverted_cdf"))
    return 0.0


def detect_rounding(ordered: np.ndarray) -> Rounding:
    """Describe the ties in a sorted column that is not constant."""
    is_new = ordered[1:] != ordered[:-1]
    if (value_count := int(np.count_nonzero(is_new)) + 1) > (1 - MIN_TIED_FRACTION / 4) * len(ordered):
        return Rounding(0.0, ordered[:0], value_count)
    starts = np.flatnonzero(np.r_[True, is_new])
    values, counts = ordered[starts], np.diff(starts, append=len(ordered))
    if value_count < MIN_CONTINUOUS_VALUES:
        return Rounding(float(np.median(np.diff(values))), values[:0], value_count)
    heaps = find_heaps(counts)
    if heap_step := _find_lattice_step(values[heaps], counts[heaps]):
        return Rounding(heap_step, values[:0], value_count)
    padded = np.pad(counts, 1)
    atoms = heaps[counts[heaps] > 3 * np.maximum(padded[heaps], padded[heaps + 2])]
    has_many_ties = value_count < (1 - MIN_TIED_FRACTION) * len(ordered)
    return Rounding(_find_lattice_step(values, counts) if has_many_ties else 0.0, values[atoms], value_count)
