"""Conversion of unsorted uniforms to squared distances, through a distance table."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from simstudy.density.compiled.hazards import evaluate_polynomial, get_coefficients, to_squared_distances
from simstudy.density.compiled.hints import use_widest_vectors
from simstudy.density.compiled.jit import jit_inline, jit_without_refcounts

# Up to this U, the series for −log(1 − U) is exact to rounding.
MAX_SERIES_UNIFORM = 0.3
_ATANH_COEFFICIENTS = np.array([2 / (2 * term + 1) for term in range(12)])
_SLICE_SIZE = 256


class QuantileTable(NamedTuple):
    """The fields of a `DistanceTable`, and the reciprocal of each piece's width."""

    p: int
    knots: np.ndarray
    coefficients: np.ndarray
    scales: np.ndarray


@jit_inline
def _compute_small_hazard(uniform: float) -> float:
    """Return −log(1 − U) = 2 atanh(U/(2 − U)). A call to `math.log1p` would prevent vectorisation."""
    z, even, odd = uniform / (2 - uniform), 0.0, 0.0
    square = z * z
    for term in range(10, -1, -2):
        even = _ATANH_COEFFICIENTS[term] + square * square * even
        odd = _ATANH_COEFFICIENTS[term + 1] + square * square * odd
    return z * (even + square * odd)


@jit_inline
def _find_piece(knots: np.ndarray, first: int, count: int, hazard: float) -> int:
    """Return the last of `count` pieces from `first` that starts at or below `hazard`, without branches."""
    while count > 1:
        half = count >> 1
        first += half * (knots[uint64(first + half)] <= hazard)
        count -= half
    return first


@jit_without_refcounts
def _convert_slice(table: QuantileTable, uniforms: np.ndarray, values: np.ndarray) -> None:
    use_widest_vectors()
    p, knots, coefficients, scales = table
    large_count = 0
    for index in range(len(values)):
        values[index] = _compute_small_hazard(uniforms[index])
        large_count += uniforms[index] > MAX_SERIES_UNIFORM
    for index in range(len(values) if large_count else 0):
        if uniforms[index] > MAX_SERIES_UNIFORM:
            values[index] = -math.log1p(-uniforms[index])
    # Positive floats are ordered as their bits are, and only the integer reduction is vectorised.
    bits = values.view(np.int64)
    min_bits = max_bits = bits[0]
    for index in range(len(bits)):
        min_bits, max_bits = min(min_bits, bits[index]), max(max_bits, bits[index])
    min_hazard, max_hazard = np.int64(min_bits).view(np.float64), np.int64(max_bits).view(np.float64)
    first, last = (
        _find_piece(knots, 0, len(scales), min_hazard),
        _find_piece(knots, 0, len(scales), max_hazard),
    )
    if min_hazard < knots[0] or max_hazard >= knots[-1]:
        to_squared_distances(knots, coefficients, p, values[:, None])
    elif first == last:
        c, low, scale = get_coefficients(coefficients, first), knots[first], scales[first]
        for index in range(len(values)):
            values[index] = evaluate_polynomial(c, (values[index] - low) * scale)
    else:
        for index in range(len(values)):
            piece = uint64(_find_piece(knots, first, last - first + 1, values[index]))
            x = (values[index] - knots[piece]) * scales[piece]
            values[index] = evaluate_polynomial(get_coefficients(coefficients, piece), x)


@jit_without_refcounts
def fill_quantiles(table: QuantileTable, uniforms: np.ndarray, squared_distances: np.ndarray) -> None:
    """Set `squared_distances` to F⁻¹(`uniforms`). Each result is independent of the other elements."""
    for start in range(0, len(squared_distances), _SLICE_SIZE):
        stop = min(start + _SLICE_SIZE, len(squared_distances))
        _convert_slice(table, uniforms[start:stop], squared_distances[start:stop])
