"""Transfers between scattered points and a two-dimensional grid, by quintic B-splines.

A point's grid coordinates are `transform` @ (x − `centre`) + `shift`, with `transform` lower triangular.
Its stencil is the `ORDER` × `ORDER` elements that start at the floor of those coordinates.
"""

import math

import numpy as np
from numpy import uint64

from simstudy.density.compiled.jit import jit_fastmath, jit_inline
from simstudy.density.compiled.vectors import add_scaled

ORDER = 6
_BLOCK_SIZE = 256
# Row i has the coefficients, in ascending powers of the fractional coordinate, of the weight of element i.
_COEFFICIENTS = np.array(
    [
        [1, -5, 10, -10, 5, -1],
        [26, -50, 20, 20, -20, 5],
        [66, 0, -60, 0, 30, -10],
        [26, 50, 20, -20, -20, 10],
        [1, 5, 10, 10, 5, -5],
        [0, 0, 0, 0, 0, 1],
    ]
) / math.factorial(ORDER - 1)


@jit_inline
def _compute_stencils(
    x: np.ndarray,
    first: int,
    count: int,
    transform: np.ndarray,
    centre: np.ndarray,
    shift: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Set the stencils' `corners` (2, block) and `weights` (2, ORDER, block) for `count` columns of `x`."""
    x_values, y_values, x_centre, y_centre = x[0, first:], x[1, first:], centre[0], centre[1]
    for axis in range(2):
        x_factor, y_factor, offset, corner = (
            transform[axis, 0],
            transform[axis, 1],
            shift[axis],
            corners[axis],
        )
        # The last row is computed last, so until then it can hold the fractional coordinates.
        fractions = weights[axis, ORDER - 1]
        for j in range(count):
            position = x_factor * (x_values[j] - x_centre) + y_factor * (y_values[j] - y_centre) + offset
            corner[j] = np.floor(position)
            fractions[j] = position - corner[j]
        for i in range(ORDER - 1):
            out = weights[axis, i]
            for j in range(count):
                value = 0.0
                for power in range(ORDER - 1, -1, -1):
                    value = _COEFFICIENTS[i, power] + fractions[j] * value
                out[j] = value
        for j in range(count):
            fractions[j] = _COEFFICIENTS[-1, -1] * fractions[j] ** (ORDER - 1)


@jit_fastmath
def spread_points(
    x: np.ndarray, transform: np.ndarray, centre: np.ndarray, shift: np.ndarray, grid: np.ndarray
) -> None:
    """Add a unit mass to `grid` for each column of `x` whose stencil lies within it."""
    corners, weights = np.empty((2, _BLOCK_SIZE)), np.empty((2, ORDER, _BLOCK_SIZE))
    width, y = uint64(grid.shape[1]), weights[1]
    for first in range(0, x.shape[1], _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, x.shape[1] - first)
        _compute_stencils(x, first, count, transform, centre, shift, corners, weights)
        for j in range(count):
            if 0 <= corners[0, j] <= grid.shape[0] - ORDER and 0 <= corners[1, j] <= grid.shape[1] - ORDER:
                start = uint64(np.int64(corners[0, j])) * width + uint64(np.int64(corners[1, j]))
                y_weights = y[0, j], y[1, j], y[2, j], y[3, j], y[4, j], y[5, j]
                for i in range(ORDER):
                    add_scaled(grid, start, weights[0, i, j], y_weights)
                    start += width


@jit_fastmath
def interpolate_grid(
    x: np.ndarray, transform: np.ndarray, centre: np.ndarray, shift: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Return the spline with coefficients `grid` at each column of `x`, whose stencil must lie within it."""
    corners, weights = np.empty((2, _BLOCK_SIZE)), np.empty((2, ORDER, _BLOCK_SIZE))
    values = np.empty(x.shape[1])
    for first in range(0, x.shape[1], _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, x.shape[1] - first)
        _compute_stencils(x, first, count, transform, centre, shift, corners, weights)
        for j in range(count):
            row, column, total = int(corners[0, j]), int(corners[1, j]), 0.0
            for i in range(ORDER):
                for k in range(ORDER):
                    total += weights[0, i, j] * weights[1, k, j] * grid[uint64(row + i), uint64(column + k)]
            values[first + j] = total
    return values


@jit_fastmath
def filter_and_transpose(grid: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Convolve each row with `taps`, keep the elements that need no padding, and return the transpose."""
    length = grid.shape[1] - len(taps) + 1
    filtered, line = np.empty((length, len(grid))), np.empty(length)
    for row in range(len(grid)):
        line[:] = 0
        for lag in range(len(taps)):
            tap, values = taps[lag], grid[row, lag:]
            for index in range(length):
                line[index] += tap * values[index]
        for index in range(length):
            filtered[index, row] = line[index]
    return filtered
