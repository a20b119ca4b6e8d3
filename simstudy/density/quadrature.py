"""One-dimensional quadrature of vectorised functions."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)


def make_gauss_rule(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 10-point Gauss–Legendre nodes and weights, with one row for each interval."""
    half = (high - low)[:, None] / 2
    return low[:, None] + half * (_NODES + 1), half * _WEIGHTS


def integrate_adaptively(function: Callable[[np.ndarray], np.ndarray], breakpoints: ArrayLike) -> float:
    """Integrate over the range of `breakpoints`, bisecting all unconverged intervals at each step."""

    def integrate_intervals(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        nodes, weights = make_gauss_rule(low, high)
        return (function(nodes.ravel()).reshape(nodes.shape) * weights).sum(axis=1)

    edges = np.unique(breakpoints)
    low, high, total = edges[:-1], edges[1:], 0.0
    coarse = integrate_intervals(low, high)
    tolerance = 1e-13 * np.abs(coarse).sum()
    for _ in range(40):
        middle = (low + high) / 2
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
        halves = integrate_intervals(low, high)
        needs_split = np.tile(np.abs(halves.reshape(2, -1).sum(axis=0) - coarse) > tolerance, 2)
        total += halves[~needs_split].sum()
        low, high, coarse = low[needs_split], high[needs_split], halves[needs_split]
        if not 0 < len(low) < 10_000:
            break
    return float(total + coarse.sum())
