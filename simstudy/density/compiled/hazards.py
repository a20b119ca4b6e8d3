"""The local sampler's loops: Rényi's sums of exponentials, and their conversion to squared distances."""

import numpy as np

from simstudy.density.compiled.jit import jit_inline, jit_strict, jit_without_refcounts
from simstudy.density.compiled.philox import Key
from simstudy.density.compiled.variates import BLOCK_SIZE, VariateBuffers, allocate_buffers, fill_exponentials

DEGREE = 7


@jit_strict
def draw_hazards(key: Key, replicates: np.ndarray, n: float, hazards: np.ndarray) -> None:
    """Fill each replicate's row with S_i = Σ_{j ≤ i} E_j / (n − j + 1), which is −log(1 − F(R(i)))."""
    buffers, multipliers = allocate_buffers(), np.empty(BLOCK_SIZE)
    width = hazards.shape[1]
    for first in range(0, width, BLOCK_SIZE):
        count = min(BLOCK_SIZE, width - first)
        for index in range(count):
            multipliers[index] = 1 / ((n - first) - np.int32(index))
        _draw_block(key, replicates, hazards, first, multipliers[:count], buffers)


@jit_without_refcounts
def _draw_block(
    key: Key,
    replicates: np.ndarray,
    hazards: np.ndarray,
    first: int,
    multipliers: np.ndarray,
    buffers: VariateBuffers,
) -> None:
    """Accumulate four rows at once to hide the latency of addition. The last row is repeated as padding."""
    last_row = len(hazards) - 1
    for first_row in range(0, last_row + 1, 4):
        for row in range(first_row, min(first_row + 3, last_row) + 1):
            row_buffers = VariateBuffers(buffers.bits, hazards[row, first:], buffers.rejected)
            fill_exponentials(key, replicates[row], first, len(multipliers), row_buffers)
        a, b = hazards[first_row], hazards[min(first_row + 1, last_row)]
        c, d = hazards[min(first_row + 2, last_row)], hazards[min(first_row + 3, last_row)]
        s, t, u, v = (
            (a[first - 1], b[first - 1], c[first - 1], d[first - 1]) if first else (0.0, 0.0, 0.0, 0.0)
        )
        for index in range(len(multipliers)):
            column, multiplier = np.uint64(first + index), multipliers[index]
            s, t, u, v = (
                s + a[column] * multiplier,
                t + b[column] * multiplier,
                u + c[column] * multiplier,
                v + d[column] * multiplier,
            )
            a[column], b[column], c[column], d[column] = s, t, u, v


@jit_inline
def evaluate_polynomial(c: tuple[float, ...], x: float) -> float:
    return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * (c[5] + x * (c[6] + x * c[7]))))))


@jit_inline
def get_coefficients(coefficients: np.ndarray, piece: int) -> tuple[float, ...]:
    c = coefficients[piece]
    return c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]


@jit_inline
def _get_next_float(value: float) -> float:
    """Return the next float above a positive `value`. Calling `nextafter` would dominate short rows."""
    return float(np.int64(np.float64(value).view(np.int64) + 1).view(np.float64))


@jit_without_refcounts
def to_squared_distances(knots: np.ndarray, coefficients: np.ndarray, p: int, rows: np.ndarray) -> None:
    """Evaluate a piecewise polynomial in place on ascending rows of S, one piece at a time.

    Below the first knot, F is extrapolated as r^p. Above the last knot, the distance is constant.
    """
    for row in range(rows.shape[0]):
        values, start, piece = rows[row], 0, 0
        while start < len(values) and values[start] < knots[0]:
            values[start] = coefficients[0, 0] * (values[start] / knots[0]) ** (2 / p)
            start += 1
        while start < len(values):
            piece = _find_lower_bound(knots, piece, _get_next_float(values[start])) - 1
            if piece + 1 == len(knots):
                values[start:] = evaluate_polynomial(get_coefficients(coefficients, piece - 1), 1.0)
                break
            low, high = knots[piece], knots[piece + 1]
            c, scale, stop = (
                get_coefficients(coefficients, piece),
                1 / (high - low),
                _find_lower_bound(values, start, high),
            )
            for index in range(np.uint64(start), np.uint64(stop)):
                values[index] = evaluate_polynomial(c, (values[index] - low) * scale)
            start = stop


@jit_inline
def _find_lower_bound(ascending: np.ndarray, start: int, bound: float) -> int:
    """Return the first index after `start` whose value is at least `bound`, by exponential search."""
    stop, step = start + 1, 1
    while stop + step <= len(ascending) and ascending[np.uint64(stop + step - 1)] < bound:
        stop, step = stop + step, step * 2
    while step > 1:
        step >>= 1
        if stop + step <= len(ascending) and ascending[np.uint64(stop + step - 1)] < bound:
            stop += step
    return stop
