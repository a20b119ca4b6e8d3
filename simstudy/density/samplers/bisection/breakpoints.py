"""Where a summand is too irregular for a block's quadrature: a jump, a kink or a narrow feature.

A user-defined kernel can have these anywhere, and so can the distance distribution of a mixture or of a
density with a bounded support.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from simstudy.density.errors import UnsupportedCellError
from simstudy.density.quadrature import make_gauss_rule

# The error allowed in one block: of the mean in standard deviations, and of the variance as a fraction.
TOLERANCE = 1e-5
# Chebyshev coefficients below this fraction of the summand are rounding error.
NOISE_LEVEL = 2e-13
MAX_BREAKPOINTS = 4000
_NODES = chebyshev.chebpts2(17)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, 16)).T

type Summand = Callable[[np.ndarray], np.ndarray]


def divide_range(start: float, stop: float, max_width: float, n: int) -> np.ndarray:
    """Return the edges of intervals of U that are as wide as the widest blocks from `start` to `stop`."""
    edges, stop = [max(start, 0.1 / n)], min(stop, 1 - max(0.1 / n, 1e-11))
    while (edge := edges[-1]) < stop:
        edges.append(min(edge + min(max_width, edge / 2, (1 - edge) / 3), stop))
    return np.array(edges)


def compute_sum_variance(summand: Summand, edges: np.ndarray, n: int) -> float:
    """Return the variance of Σ summand(U) over n uniforms, where the summand is 0 outside `edges`."""
    nodes, weights = map(np.ravel, make_gauss_rule(edges[:-1], edges[1:]))
    values = summand(nodes)
    mean = weights @ values
    return float(n * (weights @ (values - mean) ** 2 + max(1 - edges[-1], 0) * mean**2))


def find_breakpoints(summand: Summand, edges: np.ndarray, n: int, variance: float) -> np.ndarray:
    """Return the centre of each irregular interval of U that has no irregular half.

    The search starts with the intervals between `edges`. Intervals overlap, so that no irregularity is missed
    at the end of one. `variance` is that of the sum, and scales the tolerance.
    """

    def is_irregular(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        nodes = (low + high)[:, None] / 2 + (high - low)[:, None] / 2 * _NODES
        values = summand(nodes.ravel()).reshape(nodes.shape)
        noise = NOISE_LEVEL * np.abs(values).max(axis=1, keepdims=True)
        coefficients = np.maximum(np.abs(values @ _TO_COEFFICIENTS) - noise, 0)
        # A block integrates degree 9 exactly, and has the variance of the terms up to degree 2.
        mean_errors = n * (high - low) * coefficients[:, 10:].sum(axis=1)
        variance_errors = n * (high - low) * np.square(coefficients[:, 3:]).sum(axis=1) / 2
        return (mean_errors > TOLERANCE * math.sqrt(variance)) | (variance_errors > TOLERANCE * variance)

    centres = (edges[:-1] + edges[1:]) / 2
    low, high = np.append(edges[:-1], centres[:-1]), np.append(edges[1:], centres[1:])
    low, high = low[selected := is_irregular(low, high)], high[selected]
    breakpoints = np.empty(0)
    while len(low):
        if len(low) + len(breakpoints) > MAX_BREAKPOINTS:
            raise UnsupportedCellError(
                f"the kernel or the distance distribution has more than {MAX_BREAKPOINTS:,} irregularities, "
                "the limit for sampler: bisection: use sampler: local"
            )
        width = (high - low)[:, None]
        half_lows = low[:, None] + width * np.array([0, 0.25, 0.5])
        half_highs = np.minimum(half_lows + width / 2, high[:, None])
        selected = is_irregular(half_lows.ravel(), half_highs.ravel()).reshape(-1, 3)
        selected &= width > np.maximum(1e-14 * high[:, None], 1e-3 / n)
        breakpoints = np.append(breakpoints, ((low + high) / 2)[~selected.any(axis=1)])
        low, high = _drop_duplicates(half_lows[selected], half_highs[selected])
    return np.unique(breakpoints)


def _drop_duplicates(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop intervals that repeat another up to rounding, as the halves of overlapping intervals do."""
    order = np.argsort(low + high)
    low, high = low[order], high[order]
    shifts = np.abs(np.diff(low, prepend=-1.0)) + np.abs(np.diff(high, prepend=-1.0))
    is_distinct = shifts > (high - low) / 8
    return low[is_distinct], high[is_distinct]
