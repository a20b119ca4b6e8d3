"""Axis limits that extreme values do not determine."""

import numpy as np
from numpy.typing import ArrayLike

# A value is extreme if it lies this many central ranges beyond the central range.
_FENCE_FACTOR = 3
_TAIL_FRACTION = 0.05
# A distance is extreme if it exceeds the next smaller one by this factor.
_GAP_FACTOR = 10


def pad_limits(low: float, high: float, fraction: float = 0.06) -> tuple[float, float]:
    """Widen the interval by `fraction` of its length on each side, or of its magnitude if it is a point."""
    margin = fraction * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def compute_robust_limits(values: ArrayLike) -> tuple[float, float]:
    """Return the padded range of the finite `values` that are not extreme."""
    array = np.asarray(values, dtype=float)
    if not len(array := array[np.isfinite(array)]):
        return -1, 1
    low, high = np.quantile(array, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], method="nearest")
    if high > low:
        fence = _FENCE_FACTOR * (high - low)
        array = array[(array >= low - fence) & (array <= high + fence)]
    return pad_limits(array.min(), array.max())


def find_extreme_distances(distances: np.ndarray) -> np.ndarray:
    """Return a mask of the `distances`, at most half of them, that lie beyond a gap of a factor of 10."""
    ordered = np.sort(distances[distances > 0])
    upper_half = ordered[(len(ordered) - 1) // 2 :]
    gaps = np.flatnonzero(upper_half[1:] > _GAP_FACTOR * upper_half[:-1])
    return distances > (upper_half[gaps[0]] if len(gaps) else np.inf)
