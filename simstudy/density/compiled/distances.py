"""Squared distances ‖T(x − z)‖² for a lower triangular T, accumulated one coordinate at a time."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from simstudy.density.compiled.jit import jit_inline


class Ball(NamedTuple):
    """The closed ball around `z` in the norm given by the lower triangular matrix `norm`."""

    z: np.ndarray
    norm: np.ndarray
    squared_radius: float


@jit_inline
def find_first_nonzero(norm: np.ndarray, j: int) -> int:
    """Return the index of the first nonzero entry in row `j`. Skipping zeros leaves a sum bit-identical."""
    i = 0
    while norm[j, i] == 0:
        i += 1
    return i


@jit_inline
def add_coordinate(
    x: np.ndarray,
    start: int,
    count: int,
    j: int,
    z: np.ndarray,
    norm: np.ndarray,
    squared_distances: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Add row `j`'s term for `count` columns of `x` to `squared_distances`. Row 0 overwrites it."""
    first_nonzero, first = find_first_nonzero(norm, j), uint64(start)
    weight, centre = norm[j, first_nonzero], z[first_nonzero]
    if j == 0:
        for index in range(uint64(count)):
            squared_distances[index] = (weight * (x[0, first + index] - centre)) ** 2
    elif first_nonzero == j:
        for index in range(uint64(count)):
            squared_distances[index] += (weight * (x[j, first + index] - centre)) ** 2
    else:
        for index in range(uint64(count)):
            scratch[index] = weight * (x[first_nonzero, first + index] - centre)
        for i in range(first_nonzero + 1, j + 1):
            weight, centre = norm[j, i], z[i]
            for index in range(uint64(count)):
                scratch[index] += weight * (x[i, first + index] - centre)
        for index in range(uint64(count)):
            squared_distances[index] += scratch[index] ** 2
