"""Kernel sums at m points of an unsorted one-dimensional sample, from binned moments, in O(n + m).

The line is divided into equal bins, and a bin is divided further at each *edge*: an end of a point's
support. A support is then a union of whole segments, and is cut exactly as in a direct sum. With u an
observation's offset from its bin's centre, in bandwidths, the profile is a polynomial in u, or for the
Gaussian a Hermite series. The sum over a bin therefore needs only the moments of u.
"""

import math

import numpy as np
from numpy import uint64

from simstudy.density.compiled.jit import jit_fastmath, jit_inline, jit_strict
from simstudy.density.compiled.line import is_below
from simstudy.density.compiled.sums import GAUSSIAN, TRIANGULAR, evaluate_profile
from simstudy.density.compiled.vectors import add_scaled

# The Hermite series' error is then 3e-16 of the kernel's peak, and 1e-10 of its value at the support's end.
BINS_PER_BANDWIDTH = 4
MOMENT_COUNT = 12
# The size of the table that locates an observation among the edges.
SLOTS_PER_EDGE = 8
_BLOCK_SIZE = 256


@jit_strict
def find_edges(points: np.ndarray, weight: float, limits: np.ndarray) -> np.ndarray:
    """Return, for each point and each of `limits`, the least float that does not satisfy `is_below`."""
    edges = np.empty((len(points), len(limits)))
    for column in range(len(limits)):
        limit = limits[column]
        offset = math.copysign(math.sqrt(abs(limit)), limit) / weight
        for row in range(len(points)):
            z = points[row]
            margin = 1e-15 * (abs(z) + abs(offset))
            low, high = z + offset - margin, z + offset + margin
            middle = z + offset
            while limit != 0 and low < middle and middle < high:
                low, high = (middle, high) if is_below(middle, z, weight, limit) else (low, middle)
                middle = low + (high - low) / 2
            edges[row, column] = high if limit != 0 else z
    return edges


@jit_strict
def accumulate_moments(
    x: np.ndarray, edges: np.ndarray, bandwidth: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Bin the observations that lie between the first and the last of the ascending `edges`.

    Returns
    -------
    centres : ndarray of shape (bins,)
    totals : ndarray of shape (MOMENT_COUNT, bins)
        Σ u^k over each bin.
    edge_bins : ndarray of shape (edges,)
        The bin of each edge.
    partial_sums : ndarray of shape (MOMENT_COUNT, edges)
        Σ u^k over the part of that bin below the edge.
    """
    low, high, scale = edges[0], edges[-1], 1 / bandwidth
    bin_scale = BINS_PER_BANDWIDTH * scale
    bin_count, shift = int((high - low) * bin_scale) + 1, uint64(0)
    while bin_count << int(shift) < min(SLOTS_PER_EDGE * len(edges), len(x)):
        shift += uint64(1)
    slot_scale = bin_scale * (1 << int(shift))
    centres = low + (np.arange(bin_count) + 0.5) / bin_scale
    edge_bins, edges_before = np.empty(len(edges), np.int64), np.empty(bin_count << int(shift), np.uint32)
    next_slot = 0
    for index in range(len(edges)):
        edge_slot = int((edges[index] - low) * slot_scale)
        edge_bins[index] = edge_slot >> int(shift)
        while next_slot <= edge_slot:
            edges_before[next_slot] = index
            next_slot += 1
    # A segment's row is its bin plus the number of edges at or below it.
    segments = np.zeros((bin_count + len(edges), MOMENT_COUNT))
    rows, offsets = np.empty(_BLOCK_SIZE, np.uint64), np.empty(_BLOCK_SIZE)
    # Locating a block before updating its rows keeps the dependency chains short.
    for first in range(0, len(x), _BLOCK_SIZE):
        block, count = x[first : first + _BLOCK_SIZE], uint64(0)
        for position in range(len(block)):
            value = block[position]
            if value >= low and value < high:
                slot = uint64(np.int64((value - low) * slot_scale))
                rank, bin_index = uint64(edges_before[slot]), slot >> shift
                # The first step is taken without a branch, since few slots have two edges.
                rank += uint64(edges[rank] <= value)
                while edges[rank] <= value:
                    rank += uint64(1)
                rows[count], offsets[count] = rank + bin_index, (value - centres[bin_index]) * scale
                count += uint64(1)
        for item in range(count):
            u, start = offsets[item], rows[item] * uint64(MOMENT_COUNT)
            square = u * u
            powers = 1.0, u, square, u * square
            add_scaled(segments, start, 1.0, powers)
            add_scaled(segments, start + uint64(4), square * square, powers)
            add_scaled(segments, start + uint64(8), (square * square) ** 2, powers)
    totals, partial_sums = np.zeros((MOMENT_COUNT, bin_count)), np.empty((MOMENT_COUNT, len(edges)))
    index = 0
    for current_bin in range(bin_count):
        while True:
            for k in range(MOMENT_COUNT):
                totals[k, current_bin] += segments[index + current_bin, k]
            if index == len(edges) or edge_bins[index] != current_bin:
                break
            for k in range(MOMENT_COUNT):
                partial_sums[k, index] = totals[k, current_bin]
            index += 1
    return centres, totals, edge_bins, partial_sums


@jit_inline
def _sum_gaussian(moments: np.ndarray, column: int, d: float) -> float:
    """Return Σ e^(−(d − u)²/2) = e^(−d²/2) Σ He_k(d) u^k / k!."""
    previous, current, factor, total = 1.0, d, 1.0, moments[0, column]
    for k in range(1, MOMENT_COUNT):
        factor /= k
        total += factor * moments[k, column] * current
        previous, current = current, d * current - k * previous
    return total * evaluate_profile(GAUSSIAN, d * d)


@jit_inline
def _sum_polynomial(profile_code: int, moments: np.ndarray, column: int, d: float, side: float) -> float:
    """Return Σ (a + bu − u²)^`profile_code`, or Σ (1 − `side` · (u − d)) for the triangular profile."""
    a, b = 1 - d * d, 2 * d

    def sum_first_power(k: int) -> float:
        return float(a * moments[k, column] + b * moments[k + 1, column] - moments[k + 2, column])

    def sum_second_power(k: int) -> float:
        return a * sum_first_power(k) + b * sum_first_power(k + 1) - sum_first_power(k + 2)

    if profile_code == TRIANGULAR:
        return float((1 + side * d) * moments[0, column] - side * moments[1, column])
    if profile_code < 2:
        return sum_first_power(0) if profile_code else float(moments[0, column])
    if profile_code == 2:
        return sum_second_power(0)
    return a * sum_second_power(0) + b * sum_second_power(1) - sum_second_power(2)


@jit_fastmath
def sum_binned_profiles(
    profile_code: int,
    points: np.ndarray,
    scale: float,
    edge_ranks: np.ndarray,
    centres: np.ndarray,
    totals: np.ndarray,
    edge_bins: np.ndarray,
    partial_sums: np.ndarray,
) -> np.ndarray:
    """Sum the profile between each point's edges, whose positions in ascending order are `edge_ranks`.

    `scale` is the reciprocal of the bandwidth. The triangular profile has a middle edge, at its kink.
    """
    sums, end_bins = np.empty(len(points)), np.empty((MOMENT_COUNT, 2))
    for row in range(len(points)):
        z, total = points[row], 0.0
        for piece in range(edge_ranks.shape[1] - 1):
            start, stop, side = edge_ranks[row, piece], edge_ranks[row, piece + 1], 2.0 * piece - 1
            first, last = edge_bins[start], edge_bins[stop]
            for k in range(MOMENT_COUNT):
                end_bins[k, 0] = totals[k, first] - partial_sums[k, start]
                end_bins[k, 1] = partial_sums[k, stop]
            first_offset, last_offset = (z - centres[first]) * scale, (z - centres[last]) * scale
            if profile_code == GAUSSIAN:
                total += _sum_gaussian(end_bins, 0, first_offset) + _sum_gaussian(end_bins, 1, last_offset)
                for index in range(uint64(first + 1), uint64(last)):
                    total += _sum_gaussian(totals, index, (z - centres[index]) * scale)
            else:
                total += _sum_polynomial(profile_code, end_bins, 0, first_offset, side)
                total += _sum_polynomial(profile_code, end_bins, 1, last_offset, side)
                for index in range(uint64(first + 1), uint64(last)):
                    total += _sum_polynomial(profile_code, totals, index, (z - centres[index]) * scale, side)
        sums[row] = max(total, 0.0)
    return sums
