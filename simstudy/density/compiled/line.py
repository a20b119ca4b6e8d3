"""Neighbour searches in a sorted one-dimensional sample `x`, where a ball is a range of indices.

The norm is |`weight` · x|, and squared distances are bit-identical to those of `distances.add_coordinate`.
"""

import numpy as np
from numpy import int64, uint64

from simstudy.density.compiled.jit import jit_fastmath, jit_inline, jit_strict
from simstudy.density.compiled.sums import GAUSSIAN, TRIANGULAR, evaluate_profile

# Each step of a merge waits for the previous one, so this many ranges of ranks are merged in turn.
MERGE_LANES = 8


@jit_inline
def is_below(value: float, centre: float, weight: float, limit: float) -> bool:
    """Return whether the squared distance from `centre`, negated for a smaller `value`, is below `limit`."""
    offset = weight * (value - centre)
    return offset * abs(offset) < limit


@jit_inline
def _count_below(x: np.ndarray, centre: float, weight: float, limit: float) -> int:
    """Count the elements that satisfy `is_below`, by a bisection without branches."""
    low, size = uint64(0), uint64(len(x))
    while size > uint64(1):
        half = size >> uint64(1)
        low += half * uint64(is_below(x[low + half - uint64(1)], centre, weight, limit))
        size -= half
    return int(int64(low)) + is_below(x[low], centre, weight, limit)


@jit_strict
def find_ranges(x: np.ndarray, points: np.ndarray, weight: float, squared_radii: np.ndarray) -> np.ndarray:
    """Return the start and stop index of each point's closed ball, as an array of shape (m, 2)."""
    ranges = np.empty((len(points), 2), np.int64)
    for row in range(len(points)):
        ranges[row, 0] = _count_below(x, points[row], weight, -squared_radii[row])
        ranges[row, 1] = _count_below(x, points[row], weight, np.nextafter(squared_radii[row], np.inf))
    return ranges


@jit_strict
def gather_ranges(
    x: np.ndarray, points: np.ndarray, weight: float, ranges: np.ndarray, rows: np.ndarray
) -> None:
    """Write the squared distances of each point's range to the start of its row."""
    for row in range(len(points)):
        z, out, values = points[row], rows[row], x[ranges[row, 0] : ranges[row, 1]]
        for index in range(len(values)):
            out[index] = (weight * (values[index] - z)) ** 2


@jit_fastmath
def sum_ranges(
    profile_code: int, x: np.ndarray, points: np.ndarray, ranges: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Sum the profile of `scales[row]` · (x − point)² over each point's range."""
    sums = np.empty(len(points))
    for row in range(len(points)):
        z, scale, values, total = points[row], scales[row], x[ranges[row, 0] : ranges[row, 1]], 0.0
        # Separate loops, because a vectorised branch would evaluate every profile.
        if profile_code == GAUSSIAN:
            for index in range(len(values)):
                total += evaluate_profile(GAUSSIAN, (values[index] - z) ** 2 * scale)
        elif profile_code == TRIANGULAR:
            for index in range(len(values)):
                total += evaluate_profile(TRIANGULAR, (values[index] - z) ** 2 * scale)
        else:
            for index in range(len(values)):
                total += evaluate_profile(profile_code & 3, (values[index] - z) ** 2 * scale)
        sums[row] = total
    return sums


@jit_inline
def _find_window(x: np.ndarray, z: float, count: int) -> int:
    """Return the start index of the `count` consecutive observations that are nearest to `z`."""
    low, high = 0, len(x) - count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if z - x[middle] > x[middle + count] - z else (low, middle)
    return low


@jit_strict
def find_kth_distances(x: np.ndarray, points: np.ndarray, weight: float, k: int) -> np.ndarray:
    """Return R(k)² at each point."""
    squared_distances = np.empty(len(points))
    for row in range(len(points)):
        z = points[row]
        start = _find_window(x, z, k)
        squared_distances[row] = (weight * max(z - x[start], x[start + k - 1] - z)) ** 2
    return squared_distances


@jit_strict
def merge_nearest(x: np.ndarray, points: np.ndarray, weight: float, rows: np.ndarray) -> None:
    """Fill each row with its point's smallest squared distances, in ascending order."""
    count = rows.shape[1]
    lane_count = MERGE_LANES if count >= 32 * MERGE_LANES else 1
    step_count = (count + lane_count - 1) // lane_count
    lefts, last_ranks = np.empty(lane_count, np.uint64), np.empty(lane_count, np.uint64)
    for lane in range(lane_count):
        last_ranks[lane] = min((lane + 1) * step_count, count) - 1
    for row in range(len(points)):
        z, out = points[row], rows[row]
        for lane in range(lane_count):
            lefts[lane] = _find_window(x, z, int64(last_ranks[lane]) + 1)
        # Merging inwards from a window's ends needs no bounds checks.
        for step in range(uint64(step_count)):
            for lane in range(lane_count):
                left, rank = lefts[lane], last_ranks[lane] - step
                left_distance, right_distance = z - x[left], x[left + rank] - z
                out[rank] = (weight * max(left_distance, right_distance)) ** 2
                lefts[lane] = left + uint64(left_distance > right_distance)
